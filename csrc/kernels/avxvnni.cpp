// The kernels for AVX2 with AVX-VNNI, as on Intel's desktop and laptop CPUs since Alder Lake.
#include "dots.h"
#include "kernel_set.h"
#include "vectors256.h"

namespace ollama_native::kernels {
namespace {

struct AvxVnni : Vectors256 {
    // The prefix picks the encoding that needs no AVX-512.
    struct AddBytes {
        static ALWAYS_INLINE void apply(Ints& sum, Ints weights, Ints x) {
            asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(x));
        }
    };
    struct AddShorts {
        static ALWAYS_INLINE void apply(Ints& sum, Ints weights, Ints x) {
            asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(x));
        }
    };
    template <int kLargestWeight>
    using ByteDot = DirectDot<Vectors256, ByteLayout<Vectors256>, AddBytes>;
    using ShortDot = DirectDot<Vectors256, ShortLayout<Vectors256>, AddShorts>;
};

}  // namespace

extern const KernelSet kAvxVnni = make_kernel_set<AvxVnni>("avxvnni");

}  // namespace ollama_native::kernels
