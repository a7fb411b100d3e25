// The vector operations that the kernels are written in, on 512 bits. vectors256.h says what each one does.
#pragma once

#include <cstdint>

#include "intrinsics.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

struct Vectors512 {
    using Floats = __m512;
    using Doubles = __m512d;
    using Ints = __m512i;
    using Words = uint32_t __attribute__((vector_size(64)));
    static constexpr int kLanes = 16;
    static constexpr int kSumRegisters = 24;

    static Floats splat(float x) { return _mm512_set1_ps(x); }
    static Ints splat_int(int32_t x) { return _mm512_set1_epi32(x); }
    static Floats load(const float* p) { return _mm512_loadu_ps(p); }
    static Ints load_ints(const void* p) { return _mm512_loadu_si512(p); }
    static Floats load_halves(const void* p) {
        return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(p)));
    }
    static void store(float* p, Floats x) { _mm512_storeu_ps(p, x); }
    static Floats to_floats(Ints x) { return _mm512_cvtepi32_ps(x); }
    static Floats to_floats(Words x) { return to_floats(Ints(x)); }
    static Ints to_ints(Floats x) { return _mm512_cvtps_epi32(x); }
    static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
    static Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
    static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
    static Floats abs(Floats x) { return _mm512_abs_ps(x); }
    static Floats swap_neighbours(Floats x) { return _mm512_permute_ps(x, 0xB1); }
    static Floats round(Floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
    static Floats with_sign_of(Floats x, Floats sign) { return _mm512_or_ps(x, _mm512_and_ps(sign, splat(-0.0f))); }
    static Floats zero_where_less(Floats a, Floats b, Floats x) {
        return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ), x);
    }
    static Floats times_power_of_two(Floats x, Floats exponent) { return _mm512_scalef_ps(x, exponent); }
    static float largest(Floats x) { return _mm512_reduce_max_ps(x); }
    static bool any_greater(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }

    template <int kCount>
    static ALWAYS_INLINE Doubles add_as_doubles(const Floats (&x)[kCount]) {
        const auto* values = reinterpret_cast<const float*>(x);
        Doubles sums[2];
        unroll<2 * kCount>([&](auto i) INLINED {
            const Doubles next = _mm512_cvtps_pd(_mm256_loadu_ps(values + 8 * i));
            sums[i % 2] = i < 2 ? next : sums[i % 2] + next;
        });
        return sums[0] + sums[1];
    }
    static double sum(Doubles x) { return _mm512_reduce_add_pd(x); }

    static uint64_t halves_equal(const uint16_t* halves, uint16_t value) {
        const Ints wanted = _mm512_set1_epi16(static_cast<int16_t>(value));
        return _mm512_cmpeq_epi16_mask(load_ints(halves), wanted) |
               uint64_t{_mm512_cmpeq_epi16_mask(load_ints(halves + 32), wanted)} << 32;
    }

    static ALWAYS_INLINE void transpose(Floats (&x)[kLanes]) {
        Floats y[kLanes];
        // Within each 128 bits first, leaving x[4 * i + j] with column j of rows 4 * i to 4 * i + 3.
        unroll<8>([&](auto i) INLINED {
            y[2 * i] = _mm512_unpacklo_ps(x[2 * i], x[2 * i + 1]);
            y[2 * i + 1] = _mm512_unpackhi_ps(x[2 * i], x[2 * i + 1]);
        });
        unroll<8>([&](auto i) INLINED {
            const int from = i / 2 * 4 + i % 2;
            x[2 * i] = _mm512_shuffle_ps(y[from], y[from + 2], 0x44);
            x[2 * i + 1] = _mm512_shuffle_ps(y[from], y[from + 2], 0xEE);
        });
        unroll<4>([&](auto j) INLINED {
            const Floats top_even = _mm512_shuffle_f32x4(x[j], x[j + 4], 0x88);
            const Floats top_odd = _mm512_shuffle_f32x4(x[j], x[j + 4], 0xDD);
            const Floats bottom_even = _mm512_shuffle_f32x4(x[j + 8], x[j + 12], 0x88);
            const Floats bottom_odd = _mm512_shuffle_f32x4(x[j + 8], x[j + 12], 0xDD);
            x[j] = _mm512_shuffle_f32x4(top_even, bottom_even, 0x88);
            x[j + 4] = _mm512_shuffle_f32x4(top_odd, bottom_odd, 0x88);
            x[j + 8] = _mm512_shuffle_f32x4(top_even, bottom_even, 0xDD);
            x[j + 12] = _mm512_shuffle_f32x4(top_odd, bottom_odd, 0xDD);
        });
    }

    static Words load_words(const uint32_t* p) { return Words(load_ints(p)); }
    static Words widen(const uint8_t* p) { return Words(_mm512_cvtepu8_epi32(load_128(p))); }
    static Words widen(const int8_t* p) { return Words(_mm512_cvtepi8_epi32(load_128(p))); }
    static Words widen(const uint16_t* p) {
        return Words(_mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p))));
    }
    static Words look_up(const uint8_t (&table)[16], Words bytes) {
        return Words(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_128(table)), Ints(bytes)));
    }

    static uint32_t sum(Words x) {
        const __m256i half = _mm256_add_epi32(_mm512_castsi512_si256(Ints(x)), _mm512_extracti64x4_epi64(Ints(x), 1));
        __m128i quarter = _mm_add_epi32(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
        quarter = _mm_add_epi32(quarter, _mm_shuffle_epi32(quarter, 0x4E));
        return _mm_cvtsi128_si32(_mm_add_epi32(quarter, _mm_shuffle_epi32(quarter, 0xB1)));
    }

    static Ints add_ints(Ints a, Ints b) { return _mm512_add_epi32(a, b); }
    static Ints add_shorts(Ints a, Ints b) { return _mm512_add_epi16(a, b); }
    static Ints byte_pairs(Ints a, Ints b) { return _mm512_maddubs_epi16(a, b); }
    static Ints short_pairs(Ints a, Ints b) { return _mm512_madd_epi16(a, b); }
    static Ints high_bytes(Ints shorts) { return _mm512_srai_epi16(shorts, 8); }

    static ALWAYS_INLINE void store_shorts(const Ints (&x)[2], void* out) {
        _mm256_storeu_si256(static_cast<__m256i*>(out), _mm512_cvtepi32_epi16(x[0]));
        _mm256_storeu_si256(static_cast<__m256i*>(out) + 1, _mm512_cvtepi32_epi16(x[1]));
    }
    static ALWAYS_INLINE void store_bytes(const Ints (&x)[2], void* out) {
        _mm_storeu_si128(static_cast<__m128i*>(out), _mm512_cvtepi32_epi8(x[0]));
        _mm_storeu_si128(static_cast<__m128i*>(out) + 1, _mm512_cvtepi32_epi8(x[1]));
    }

    static __m128i load_128(const void* p) { return _mm_loadu_si128(static_cast<const __m128i*>(p)); }
};

}  // namespace
}  // namespace ollama_native::kernels
