#include "kernels.h"

#include <array>
#include <cstdlib>
#include <cstring>

#ifdef OLLAMA_NATIVE_AVX_VNNI
#include <cpuid.h>
#endif

namespace ollama_native::kernels {

#ifdef OLLAMA_NATIVE_X86
extern const KernelSet kAvx2;
extern const KernelSet kAvx512;
extern const KernelSet kAvx512Bw;
#endif
#ifdef OLLAMA_NATIVE_AVX_VNNI
extern const KernelSet kAvxVnni;
#endif

const KernelSet* const* supported() {
    static const auto sets = [] {
        std::array<const KernelSet*, 5> found{};
#ifdef OLLAMA_NATIVE_X86
        // Every CPU with AVX2 and FMA also has F16C, which older compilers cannot ask about.
        const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
        const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512vl");
        size_t count = 0;
        if (avx512 && __builtin_cpu_supports("avx512vnni")) {
            found[count++] = &kAvx512;
        }
#ifdef OLLAMA_NATIVE_AVX_VNNI
        unsigned features = 0, unused;
        if (avx2 && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && (features & bit_AVXVNNI)) {
            found[count++] = &kAvxVnni;
        }
#endif
        if (avx512) {
            found[count++] = &kAvx512Bw;
        }
        if (avx2) {
            found[count++] = &kAvx2;
        }
#endif
        return found;
    }();
    return sets.data();
}

const KernelSet* active() {
    static const KernelSet* const chosen = [] {
        const char* wanted = std::getenv("OLLAMA_NATIVE_KERNELS");
        const KernelSet* const* set = supported();
        while (wanted && *wanted && *set && std::strcmp((*set)->name, wanted) != 0) {
            ++set;
        }
        return *set;
    }();
    return chosen;
}

}  // namespace ollama_native::kernels
