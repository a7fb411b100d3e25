// The vector operations that the kernels are written in, on 256 bits.
#pragma once

#include <cstdint>

#include "intrinsics.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

struct Vectors256 {
    using Floats = __m256;
    using Doubles = __m256d;
    using Ints = __m256i;
    using Words = uint32_t __attribute__((vector_size(32)));
    static constexpr int kLanes = 8;
    static constexpr int kSumRegisters = 12;

    static Floats splat(float x) { return _mm256_set1_ps(x); }
    static Ints splat_int(int32_t x) { return _mm256_set1_epi32(x); }
    static Floats load(const float* p) { return _mm256_loadu_ps(p); }
    static Ints load_ints(const void* p) { return _mm256_loadu_si256(static_cast<const Ints*>(p)); }
    static Floats load_halves(const void* p) { return _mm256_cvtph_ps(load_128(p)); }
    static void store(float* p, Floats x) { _mm256_storeu_ps(p, x); }
    static Floats to_floats(Ints x) { return _mm256_cvtepi32_ps(x); }
    static Floats to_floats(Words x) { return to_floats(Ints(x)); }
    static Ints to_ints(Floats x) { return _mm256_cvtps_epi32(x); }
    static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
    // Both give `b` if `a` is a NaN.
    static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
    static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
    static Floats abs(Floats x) { return _mm256_andnot_ps(splat(-0.0f), x); }
    static Floats swap_neighbours(Floats x) { return _mm256_permute_ps(x, 0xB1); }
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

    static bool any_greater(Floats a, Floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ)); }

    // The lanes of the result add up to those of `x`.
    template <int kCount>
    static ALWAYS_INLINE Doubles add_as_doubles(const Floats (&x)[kCount]) {
        // From memory, a conversion needs no shuffle.
        const auto* values = reinterpret_cast<const float*>(x);
        Doubles sums[2];
        unroll<2 * kCount>([&](auto i) INLINED {
            const Doubles next = _mm256_cvtps_pd(_mm_loadu_ps(values + 4 * i));
            sums[i % 2] = i < 2 ? next : sums[i % 2] + next;
        });
        return sums[0] + sums[1];
    }
    static double sum(Doubles x) { return (x[0] + x[1]) + (x[2] + x[3]); }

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

    static Words load_words(const uint32_t* p) { return Words(load_ints(p)); }
    static Words widen(const uint8_t* p) { return Words(_mm256_cvtepu8_epi32(_mm_loadu_si64(p))); }
    static Words widen(const int8_t* p) { return Words(_mm256_cvtepi8_epi32(_mm_loadu_si64(p))); }
    static Words widen(const uint16_t* p) { return Words(_mm256_cvtepu16_epi32(load_128(p))); }

    // Replaces each byte, which is below 16, by its entry in the table.
    static Words look_up(const uint8_t (&table)[16], Words bytes) {
        return Words(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(table)), Ints(bytes)));
    }

    static uint32_t sum(Words x) {
        __m128i half = _mm_add_epi32(_mm256_castsi256_si128(Ints(x)), _mm256_extracti128_si256(Ints(x), 1));
        half = _mm_add_epi32(half, _mm_shuffle_epi32(half, 0x4E));
        return _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_shuffle_epi32(half, 0xB1)));
    }

    static Ints add_ints(Ints a, Ints b) { return _mm256_add_epi32(a, b); }
    static Ints add_shorts(Ints a, Ints b) { return _mm256_add_epi16(a, b); }
    // Both multiply and add neighbours: unsigned bytes by signed ones into shorts, and shorts into integers.
    static Ints byte_pairs(Ints a, Ints b) { return _mm256_maddubs_epi16(a, b); }
    static Ints short_pairs(Ints a, Ints b) { return _mm256_madd_epi16(a, b); }
    static Ints high_bytes(Ints shorts) { return _mm256_srai_epi16(shorts, 8); }

    static Ints to_shorts(Ints first, Ints second) {
        return _mm256_permute4x64_epi64(_mm256_packs_epi32(first, second), 0xD8);
    }

    // Both narrow a block of 32 integers.
    static ALWAYS_INLINE void store_shorts(const Ints (&x)[4], void* out) {
        _mm256_storeu_si256(static_cast<Ints*>(out), to_shorts(x[0], x[1]));
        _mm256_storeu_si256(static_cast<Ints*>(out) + 1, to_shorts(x[2], x[3]));
    }
    static ALWAYS_INLINE void store_bytes(const Ints (&x)[4], void* out) {
        const Ints bytes = _mm256_packs_epi16(_mm256_packs_epi32(x[0], x[1]), _mm256_packs_epi32(x[2], x[3]));
        _mm256_storeu_si256(static_cast<Ints*>(out),
                            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }

    static __m128i load_128(const void* p) { return _mm_loadu_si128(static_cast<const __m128i*>(p)); }
};

}  // namespace
}  // namespace ollama_native::kernels
