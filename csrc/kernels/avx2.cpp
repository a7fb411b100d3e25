// The kernels for AVX2 with FMA, which has no instruction that multiplies bytes into 32-bit sums.
#include "dots.h"
#include "kernel_set.h"
#include "vectors256.h"

namespace ollama_native::kernels {
namespace {

using V = Vectors256;
using Ints = V::Ints;

// Left alone, the compiler regroups a block's additions into trees and spills the products.
ALWAYS_INLINE void keep_in_order(Ints& sum) { asm volatile("" : "+x"(sum)); }

struct AddShorts {
    static ALWAYS_INLINE void apply(Ints& sum, Ints weights, Ints x) {
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(weights, x));
        keep_in_order(sum);
    }
};

// Small weights: vpmaddubsw's sums are added in 16 bits for as many steps as cannot overflow, and then widened.
template <int kLargestWeight>
struct NarrowDot : ByteLayout<V> {
    template <int kCount, int kTokens, class Seed, class Weights, class Input>
    static ALWAYS_INLINE void sum(Ints (&sums)[kTokens][2], Seed seed, Weights weights, Input input) {
        constexpr int kFits = INT16_MAX / (2 * 127 * kLargestWeight);
        constexpr int kRun = kFits >= 8 ? 8 : kFits >= 4 ? 4 : 2;
        static_assert(kRun <= kFits && kCount % kRun == 0);
        unroll<kCount / kRun>([&](auto run) INLINED {
            Ints narrow[kTokens][2];
            unroll<kRun>([&](auto i) INLINED {
                const std::integral_constant<int, decltype(run)::value * kRun + decltype(i)::value> step;
                const Ints both[2] = {Ints(weights(step, 0)), Ints(weights(step, 1))};
                unroll<kTokens>([&](auto t) INLINED {
                    const Ints x = V::splat_int(input(t, step));
                    unroll<2>([&](auto half) INLINED {
                        const Ints products = _mm256_maddubs_epi16(both[half], x);
                        narrow[t][half] = i == 0 ? products : _mm256_add_epi16(narrow[t][half], products);
                        keep_in_order(narrow[t][half]);
                    });
                });
            });
            unroll<2 * kTokens>([&](auto i) INLINED {
                const Ints wide = _mm256_madd_epi16(narrow[i / 2][i % 2], _mm256_set1_epi16(1));
                sums[i / 2][i % 2] = _mm256_add_epi32(run == 0 ? seed(i / 2) : sums[i / 2][i % 2], wide);
            });
        });
    }
};

// vpmaddubsw saturates on full-range weights, and moving the signs about to avoid that costs as much as it saves. So
// these are multiplied as 16-bit words. Two weights read as one word are 256 * odd + even, with the even one unsigned
// and the odd one signed, and a shift gives the odd one alone. Then
//     word * x_even + odd * (x_odd - 256 * x_even) = even * x_even + odd * x_odd,
// and the second factor still fits in a word, so weights need no unpacking beyond that one shift.
struct FullRangeDot : DotLayout<kBlockWidth / 4, 127> {
    static constexpr uint32_t kFlipped = 0x80008000;
    struct Step {
        int32_t for_words;  // x0 and x2
        int32_t for_odd;    // x1 - 256 * x0 and x3 - 256 * x2
    };

    static ALWAYS_INLINE V::Words meeting_offset(V::Words activations) {
        return activations & V::Words{~0u, 0, ~0u, 0, ~0u, 0, ~0u, 0};
    }

    static ALWAYS_INLINE void store(const Ints (&x)[4], Step* steps) {
        unroll<2>([&](auto i) INLINED {
            const Ints words = V::to_shorts(x[2 * i], x[2 * i + 1]);
            const Ints pairs = _mm256_sub_epi16(words, _mm256_slli_epi32(words, 24));
            const Ints sorted = _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(pairs, 0xD8), 0xD8);
            _mm256_storeu_si256(reinterpret_cast<Ints*>(steps + 4 * i), sorted);
        });
    }

    template <int kCount, int kTokens, class Seed, class Weights, class Input>
    static ALWAYS_INLINE void sum(Ints (&sums)[kTokens][2], Seed seed, Weights weights, Input input) {
        unroll<kTokens>([&](auto t) INLINED { sums[t][0] = sums[t][1] = seed(t); });
        unroll<kCount>([&](auto step) INLINED {
            Ints first = Ints(weights(step, 0)), second = Ints(weights(step, 1));
            unroll<2>([&](auto odd) INLINED {
                unroll<kTokens>([&](auto t) INLINED {
                    const Ints x = V::splat_int(odd ? input(t, step).for_odd : input(t, step).for_words);
                    AddShorts::apply(sums[t][0], first, x);
                    AddShorts::apply(sums[t][1], second, x);
                });
                first = _mm256_srai_epi16(first, 8);
                second = _mm256_srai_epi16(second, 8);
            });
        });
    }
};

struct Avx2 : V {
    template <int kLargestWeight>
    using ByteDot = std::conditional_t<(kLargestWeight > 63), FullRangeDot, NarrowDot<kLargestWeight>>;
    using ShortDot = DirectDot<V, ShortLayout<V>, AddShorts>;
};

}  // namespace

extern const KernelSet kAvx2 = make_kernel_set<Avx2>("avx2");

}  // namespace ollama_native::kernels
