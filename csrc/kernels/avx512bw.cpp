// The kernels for AVX-512 without VNNI, as on Skylake servers.
#include "kernel_set.h"
#include "pair_dots.h"
#include "vectors512.h"

namespace ollama_native::kernels {

extern const KernelSet kAvx512Bw = make_kernel_set<WithPairDots<Vectors512>>("avx512bw");

}  // namespace ollama_native::kernels
