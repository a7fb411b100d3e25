// The kernels for AVX2 with FMA.
#include "kernel_set.h"
#include "pair_dots.h"
#include "vectors256.h"

namespace ollama_native::kernels {

extern const KernelSet kAvx2 = make_kernel_set<WithPairDots<Vectors256>>("avx2");

}  // namespace ollama_native::kernels
