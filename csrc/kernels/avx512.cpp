// The kernels for AVX-512 with VNNI.
#include "dots.h"
#include "kernel_set.h"
#include "vectors512.h"

namespace ollama_native::kernels {
namespace {

struct Avx512 : Vectors512 {
    // With the intrinsics, GCC copies each sum to another register and back.
    struct AddBytes {
        static ALWAYS_INLINE void apply(Ints& sum, Ints weights, Ints x) {
            asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));
        }
    };
    struct AddShorts {
        static ALWAYS_INLINE void apply(Ints& sum, Ints weights, Ints x) {
            asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));
        }
    };
    template <int kLargestWeight>
    using ByteDot = DirectDot<Vectors512, ByteLayout<Vectors512>, AddBytes>;
    using ShortDot = DirectDot<Vectors512, ShortLayout<Vectors512>, AddShorts>;
};

}  // namespace

extern const KernelSet kAvx512 = make_kernel_set<Avx512>("avx512");

}  // namespace ollama_native::kernels
