// The vector operations that the kernels are written in, for AVX2 with FMA.
#include <immintrin.h>

#include "kernel_set.h"

namespace ollama_native::kernels {
namespace {

struct Avx2 {
    using Floats = __m256;
    using Ints = __m256i;
    static constexpr int kLanes = 8;
    static constexpr int kSumRegisters = 12;

    static Floats splat(float x) { return _mm256_set1_ps(x); }
    static Ints splat_int(int32_t x) { return _mm256_set1_epi32(x); }
    static Floats load(const float* p) { return _mm256_loadu_ps(p); }
    static Ints load_ints(const void* p) { return _mm256_loadu_si256(static_cast<const Ints*>(p)); }
    static Floats load_halves(const void* p) {
        return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(p)));
    }
    static void store(float* p, Floats x) { _mm256_storeu_ps(p, x); }
    static Floats to_floats(Ints x) { return _mm256_cvtepi32_ps(x); }
    static Ints to_ints(Floats x) { return _mm256_cvtps_epi32(x); }
    static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
    // Both give `b` if `a` is a NaN.
    static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
    static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
    static Floats abs(Floats x) { return _mm256_andnot_ps(splat(-0.0f), x); }
    static Floats round(Floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
    static Floats with_sign_of(Floats x, Floats sign) { return _mm256_or_ps(x, _mm256_and_ps(sign, splat(-0.0f))); }
    static Floats zero_where_less(Floats a, Floats b, Floats x) {
        return _mm256_andnot_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ), x);
    }

    // Exact while the result is a normal number.
    static Floats times_power_of_two(Floats x, Floats exponent) {
        return _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(x), _mm256_slli_epi32(to_ints(exponent), 23)));
    }

    static float largest(Floats x) {
        __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
        half = _mm_max_ps(half, _mm_movehl_ps(half, half));
        return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
    }

    template <int kCount>
    static ALWAYS_INLINE double sum_as_doubles(const Floats (&x)[kCount]) {
        __m256d low = _mm256_setzero_pd(), high = low;
        unroll<kCount>([&](auto i) INLINED {
            low += _mm256_cvtps_pd(_mm256_castps256_ps128(x[i]));
            high += _mm256_cvtps_pd(_mm256_extractf128_ps(x[i], 1));
        });
        low += high;
        return (low[0] + low[1]) + (low[2] + low[3]);
    }

    // A bit for each of 64 half floats that equals `value`.
    static uint64_t halves_equal(const uint16_t* halves, uint16_t value) {
        uint64_t bits = 0;
        unroll<2>([&](auto i) INLINED {
            const Ints wanted = _mm256_set1_epi16(static_cast<int16_t>(value));
            const Ints bytes = _mm256_packs_epi16(_mm256_cmpeq_epi16(load_ints(halves + 32 * i), wanted),
                                                  _mm256_cmpeq_epi16(load_ints(halves + 32 * i + 16), wanted));
            bits |= uint64_t{static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_permute4x64_epi64(bytes, 0xD8)))}
                    << 32 * i;
        });
        return bits;
    }

    static ALWAYS_INLINE void transpose(Floats (&x)[kLanes]) {
        Floats pairs[kLanes], quads[kLanes];
        unroll<4>([&](auto i) INLINED {
            pairs[2 * i] = _mm256_unpacklo_ps(x[2 * i], x[2 * i + 1]);
            pairs[2 * i + 1] = _mm256_unpackhi_ps(x[2 * i], x[2 * i + 1]);
        });
        unroll<4>([&](auto i) INLINED {
            const int from = i / 2 * 4 + i % 2;
            quads[2 * i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
            quads[2 * i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xEE);
        });
        unroll<4>([&](auto i) INLINED {
            x[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
            x[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
        });
    }

    // The byte product, vpmaddubsw, saturates on full-range weights, and moving the signs about to avoid that costs
    // as much as it saves. So we multiply 16-bit words. Two weights read as one word are 256 * odd + even, with the
    // even one unsigned, and a shift gives the odd one alone. Then
    //     word * x_even + odd * (x_odd - 256 * x_even) = even * x_even + odd * x_odd,
    // and the second factor still fits in a word, so weights need no unpacking beyond that one shift.
    static constexpr uint32_t kUnsignedBytes = 0x00800080;
    struct Quad {
        int32_t for_words;  // x0 and x2
        int32_t for_odd;    // x1 - 256 * x0 and x3 - 256 * x2
    };

    // Stores a block of activations, and returns the sum of those that meet unsigned weights.
    static ALWAYS_INLINE uint32_t store_quads(const Ints (&x)[4], Quad* quads) {
        Ints evens = _mm256_setzero_si256();
        unroll<2>([&](auto i) INLINED {
            const Ints words = _mm256_permute4x64_epi64(_mm256_packs_epi32(x[2 * i], x[2 * i + 1]), 0xD8);
            const Ints even = _mm256_blend_epi16(words, _mm256_setzero_si256(), 0xAA);
            const Ints pairs = _mm256_sub_epi16(words, _mm256_slli_epi32(even, 24));
            const Ints sorted = _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(pairs, 0xD8), 0xD8);
            _mm256_storeu_si256(reinterpret_cast<Ints*>(quads + 4 * i), sorted);
            evens = _mm256_add_epi32(evens, _mm256_madd_epi16(even, _mm256_set1_epi16(1)));
        });
        __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(evens), _mm256_extracti128_si256(evens, 1));
        sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4E));
        return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xB1)));
    }

    template <int kTokens, class QuadOf>
    static ALWAYS_INLINE void dot(Ints (&sums)[kTokens][2], Ints first, Ints second, QuadOf quad_of) {
        unroll<kTokens>([&](auto t) INLINED { add_products(sums[t], first, second, quad_of(t).for_words); });
        first = _mm256_srai_epi16(first, 8);
        second = _mm256_srai_epi16(second, 8);
        unroll<kTokens>([&](auto t) INLINED { add_products(sums[t], first, second, quad_of(t).for_odd); });
    }

    static ALWAYS_INLINE void add_products(Ints (&sums)[2], Ints first, Ints second, const int32_t& factors) {
        const Ints x = splat_int(factors);
        sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(first, x));
        sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(second, x));
        // Left alone, the compiler regroups a block's additions into trees and spills the products.
        asm volatile("" : "+x"(sums[0]), "+x"(sums[1]));
    }
};

}  // namespace

extern const KernelSet kAvx2 = make_kernel_set<Avx2>("avx2");

}  // namespace ollama_native::kernels
