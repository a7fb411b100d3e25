// The dots of dots.h for CPUs without VNNI, whose instructions multiply and add pairs and keep no running sum.
#pragma once

#include "dots.h"
#include "intrinsics.h"

namespace ollama_native::kernels {
namespace {

// Left alone, the compiler regroups a block's additions into trees and spills the products.
template <class Ints>
ALWAYS_INLINE void keep_in_order(Ints& sum) {
    asm volatile("" : "+v"(sum));
}

template <class V>
struct AddPairs {
    template <class Ints>
    static ALWAYS_INLINE void apply(Ints& sum, Ints weights, Ints x) {
        sum = V::add_ints(sum, V::short_pairs(weights, x));
        keep_in_order(sum);
    }
};

// Small weights: vpmaddubsw's sums are added in 16 bits for as many steps as cannot overflow, and then widened.
template <class V, int kLargestWeight>
struct NarrowDot : ByteLayout<V> {
    template <int kCount, class Ints, int kTokens, class Seed, class Weights, class Input>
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
                        const Ints products = V::byte_pairs(both[half], x);
                        narrow[t][half] = i == 0 ? products : V::add_shorts(narrow[t][half], products);
                        keep_in_order(narrow[t][half]);
                    });
                });
            });
            unroll<2 * kTokens>([&](auto i) INLINED {
                const Ints wide = V::short_pairs(narrow[i / 2][i % 2], V::splat_int(0x00010001));
                sums[i / 2][i % 2] = V::add_ints(run == 0 ? seed(i / 2) : sums[i / 2][i % 2], wide);
            });
        });
    }
};

// vpmaddubsw saturates on full-range weights, and moving the signs about to avoid that costs as much as it saves. So
// these are multiplied as 16-bit words. Two weights read as one word are 256 * odd + even, with the even one unsigned
// and the odd one signed, and a shift gives the odd one alone. Then
//     word * x_even + odd * (x_odd - 256 * x_even) = even * x_even + odd * x_odd,
// and the second factor still fits in a word, so weights need no unpacking beyond that one shift.
template <class V>
struct FullRangeDot : DotLayout<kBlockWidth / 4, 127> {
    static constexpr uint32_t kFlipped = 0x80008000;
    struct Step {
        int32_t for_words;  // x0 and x2
        int32_t for_odd;    // x1 - 256 * x0 and x3 - 256 * x2
    };

    static ALWAYS_INLINE typename V::Words meeting_offset(typename V::Words activations) {
        typename V::Words even{};
        unroll<V::kLanes / 2>([&](auto i) INLINED { even[2 * i] = ~0u; });
        return activations & even;
    }

    template <class Rounded>
    static ALWAYS_INLINE void store(const Rounded& rounded, Step* steps) {
        __m256i words[2];
        V::store_shorts(rounded, words);
        unroll<2>([&](auto i) INLINED {
            const __m256i pairs = _mm256_sub_epi16(words[i], _mm256_slli_epi32(words[i], 24));
            const __m256i sorted = _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(pairs, 0xD8), 0xD8);
            _mm256_storeu_si256(reinterpret_cast<__m256i*>(steps + 4 * i), sorted);
        });
    }

    template <int kCount, class Ints, int kTokens, class Seed, class Weights, class Input>
    static ALWAYS_INLINE void sum(Ints (&sums)[kTokens][2], Seed seed, Weights weights, Input input) {
        unroll<kTokens>([&](auto t) INLINED { sums[t][0] = sums[t][1] = seed(t); });
        unroll<kCount>([&](auto step) INLINED {
            Ints first = Ints(weights(step, 0)), second = Ints(weights(step, 1));
            unroll<2>([&](auto odd) INLINED {
                unroll<kTokens>([&](auto t) INLINED {
                    const Ints x = V::splat_int(odd ? input(t, step).for_odd : input(t, step).for_words);
                    AddPairs<V>::apply(sums[t][0], first, x);
                    AddPairs<V>::apply(sums[t][1], second, x);
                });
                first = V::high_bytes(first);
                second = V::high_bytes(second);
            });
        });
    }
};

template <class V>
struct WithPairDots : V {
    template <int kLargestWeight>
    using ByteDot = std::conditional_t<(kLargestWeight > 63), FullRangeDot<V>, NarrowDot<V, kLargestWeight>>;
    using ShortDot = DirectDot<V, ShortLayout<V>, AddPairs<V>>;
};

}  // namespace
}  // namespace ollama_native::kernels
