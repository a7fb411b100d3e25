// The quantised weight formats: how each lies in a file, and how it is packed for matmul.h.
//
// A format is a span of a panel: `kBlocks` blocks of 32 columns that share their scales' storage. It holds the same
// bits as the file. For a block and a half of the panel it gives vectors, with one row in each lane, such that
//     weight = scale * (quad's byte - kOffset) - minimum.
// `set` takes one row's span from the file.
#pragma once

#include "activations.h"
#include "codes.h"

namespace ollama_native::kernels {
namespace {

// What most formats have in common. `kLargest` bounds a quad's bytes.
template <class Isa, int kLargest, int kOffsetOfCodes, int kBlocksOfSpan = 1>
struct Format {
    using Dot = typename Isa::template ByteDot<kLargest>;
    using Input = Activations<Isa, Dot, kOffsetOfCodes, 1>;
    static constexpr int kRows = 2 * Isa::kLanes, kOffset = kOffsetOfCodes, kBlocks = kBlocksOfSpan, kParts = 1;
    static constexpr bool kHasMinimum = false, kHasRowScale = false;
};

// The usual order in a file: 16 bytes, with the first 16 weights in their low halves.
ALWAYS_INLINE uint32_t nibble_quad(const uint8_t* bytes, int quad) {
    return word_at(bytes + 4 * (quad % 4)) >> 4 * (quad / 4) & 0x0F * kEachByte;
}

template <class Codes, class QuadOf>
ALWAYS_INLINE void set_codes(Codes& codes, int64_t row, QuadOf quad_of) {
    uint32_t quads[kBlockQuads];
    unroll<kBlockQuads>([&](auto quad) INLINED { quads[quad] = quad_of(quad); });
    codes.set(row, quads);
}

// Q4_0, Q5_0 and Q8_0: a half-float scale for each block.
template <class Isa, int kBits>
struct Plain : Format<Isa, (1 << kBits) - 1, 1 << (kBits - 1)> {
    struct File {
        uint16_t scale;
        uint8_t bytes[4 * kBits];
    };
    Codes<Isa, kBits> codes;
    uint16_t scales[Plain::kRows];

    void set(int64_t row, const File& file) {
        scales[row] = file.scale;
        set_codes(codes, row, [&](int quad) INLINED {
            if constexpr (kBits == 8) {
                return word_at(file.bytes + 4 * quad) ^ 0x80 * kEachByte ^ Plain::Dot::kFlipped;
            } else if constexpr (kBits == 5) {
                // The product copies each of four bits to the bottom of a byte.
                const uint32_t fifth_bits = (word_at(file.bytes) >> 4 * quad & 15) * 0x00204081 & kEachByte;
                return nibble_quad(file.bytes + 4, quad) | fifth_bits << 4;
            } else {
                return nibble_quad(file.bytes, quad);
            }
        });
    }
    template <int kStep>
    ALWAYS_INLINE typename Isa::Words step(int, int half) const {
        return codes.template get<kStep>(half);
    }
    typename Isa::Floats scale(int, int, int half) const { return Isa::load_halves(scales + half * Isa::kLanes); }
};

// The 16 levels of IQ4_NL and IQ4_XS, plus 128.
template <class Isa, class Dot>
ALWAYS_INLINE typename Isa::Words nonlinear_levels(typename Isa::Words codes) {
    static constexpr uint8_t kLevels[16] = {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241};
    return Isa::look_up(kLevels, codes) ^ Dot::kFlipped;
}

template <class Isa>
struct Iq4Nl : Format<Isa, 255, 128> {
    using File = typename Plain<Isa, 4>::File;
    Plain<Isa, 4> plain;

    void set(int64_t row, const File& file) { plain.set(row, file); }
    template <int kStep>
    ALWAYS_INLINE typename Isa::Words step(int, int half) const {
        return nonlinear_levels<Isa, typename Iq4Nl::Dot>(plain.template step<kStep>(0, half));
    }
    typename Isa::Floats scale(int, int, int half) const { return plain.scale(0, 0, half); }
};

// Each block has a signed 6-bit multiple of the span's scale.
template <class Isa>
struct Iq4Xs : Format<Isa, 255, 128, 8> {
    struct File {
        uint16_t scale, high_factors;
        uint8_t low_factors[4], bytes[8][16];
    };
    uint16_t scales[Iq4Xs::kRows], high_factors[Iq4Xs::kRows];
    uint32_t low_factors[Iq4Xs::kRows];
    Codes<Isa, 4> codes[8];

    void set(int64_t row, const File& file) {
        scales[row] = file.scale;
        high_factors[row] = file.high_factors;
        low_factors[row] = word_at(file.low_factors);
        for (int block = 0; block < 8; ++block) {
            set_codes(codes[block], row, [&](int quad) INLINED { return nibble_quad(file.bytes[block], quad); });
        }
    }
    template <int kStep>
    ALWAYS_INLINE typename Isa::Words step(int block, int half) const {
        return nonlinear_levels<Isa, typename Iq4Xs::Dot>(codes[block].template get<kStep>(half));
    }
    ALWAYS_INLINE typename Isa::Floats scale(int block, int, int half) const {
        const int row = half * Isa::kLanes;
        const auto low = Isa::load_words(low_factors + row) >> 4 * block & 15;
        const auto high = Isa::widen(high_factors + row) >> 2 * block & 3;
        return Isa::load_halves(scales + row) * Isa::to_floats((low | high << 4) - 32);
    }
};

// Four-bit floats, here doubled to make them whole, and a power of two for each block.
template <class Isa>
struct Mxfp4 : Format<Isa, 24, 12> {
    struct File {
        uint8_t exponent, bytes[16];
    };
    Codes<Isa, 4> codes;
    uint8_t exponents[Mxfp4::kRows];

    void set(int64_t row, const File& file) {
        exponents[row] = file.exponent;
        set_codes(codes, row, [&](int quad) INLINED { return nibble_quad(file.bytes, quad); });
    }
    template <int kStep>
    ALWAYS_INLINE typename Isa::Words step(int, int half) const {
        static constexpr uint8_t kLevels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
        return Isa::look_up(kLevels, codes.template get<kStep>(half));
    }
    // 2 to the power of (exponent - 128). The two that would be denormal become zero.
    typename Isa::Floats scale(int, int, int half) const {
        const auto exponent = Isa::widen(exponents + half * Isa::kLanes);
        return typename Isa::Floats((exponent - 1) << 23 & typename Isa::Words(exponent != 0));
    }
};

// Q4_K, Q5_K and Q6_K meet in one layer, so they share the layout of activations that Q6_K needs.
template <class Isa, int kBits, int kOffsetOfCodes>
struct KFormat : Format<Isa, (1 << kBits) - 1, kOffsetOfCodes, 8> {
    using Input = Activations<Isa, typename Isa::template ByteDot<63>, 32, 2>;
};

// Q4_K and Q5_K: each block has 6-bit multiples of the span's scale and of its minimum.
template <class Isa, int kBits>
struct WithMinimum : KFormat<Isa, kBits, 0> {
    static constexpr bool kHasMinimum = true;
    struct File {
        uint16_t scale, minimum;
        // Q5_K's fifth bits come first: bit `block` of 32 bytes. Then two blocks share each 32 bytes.
        uint8_t factors[12], bytes[32 * kBits];
    };
    uint16_t scales[WithMinimum::kRows], minimums[WithMinimum::kRows];
    uint8_t factors[8][WithMinimum::kRows];        // the scale's, below the two low bits of the minimum's
    uint32_t minimum_factors[WithMinimum::kRows];  // the other four bits of each
    Codes<Isa, kBits> codes[8];

    void set(int64_t row, const File& file) {
        scales[row] = file.scale;
        minimums[row] = file.minimum;
        minimum_factors[row] = 0;
        for (int block = 0; block < 8; ++block) {
            const uint8_t* own = file.factors + block;
            const uint32_t scale = block < 4 ? own[0] & 63 : (own[4] & 15) | own[-4] >> 6 << 4;
            const uint32_t minimum = block < 4 ? own[4] & 63 : own[4] >> 4 | own[0] >> 6 << 4;
            factors[block][row] = static_cast<uint8_t>(scale | minimum << 6);
            minimum_factors[row] |= minimum >> 2 << 4 * block;
            set_codes(codes[block], row, [&](int quad) INLINED {
                const uint8_t* low = file.bytes + 32 * (kBits - 4 + block / 2) + 4 * quad;
                const uint32_t fifth_bits = kBits == 5 ? word_at(file.bytes + 4 * quad) >> block & kEachByte : 0;
                return (word_at(low) >> 4 * (block % 2) & 0x0F * kEachByte) | fifth_bits << 4;
            });
        }
    }
    template <int kStep>
    ALWAYS_INLINE typename Isa::Words step(int block, int half) const {
        return codes[block].template get<kStep>(half);
    }
    ALWAYS_INLINE typename Isa::Floats scale(int block, int, int half) const {
        const int row = half * Isa::kLanes;
        return Isa::load_halves(scales + row) * Isa::to_floats(Isa::widen(factors[block] + row) & 63);
    }
    ALWAYS_INLINE typename Isa::Floats minimum(int block, int half) const {
        const int row = half * Isa::kLanes;
        const auto high = Isa::load_words(minimum_factors + row) >> 4 * block << 2 & 60;
        return Isa::load_halves(minimums + row) * Isa::to_floats(Isa::widen(factors[block] + row) >> 6 | high);
    }
};

// Each 16 columns have a signed 8-bit multiple of the span's scale.
template <class Isa>
struct Q6K : KFormat<Isa, 6, 32> {
    static constexpr int kParts = 2;
    struct File {
        uint8_t low[2][2][32], high[2][32];
        int8_t factors[8][2];
        uint16_t scale;
    };
    uint16_t scales[Q6K::kRows];
    struct {
        Codes<Isa, 6> codes;
        int8_t factors[2][Q6K::kRows];
    } blocks[8];

    void set(int64_t row, const File& file) {
        scales[row] = file.scale;
        for (int block = 0; block < 8; ++block) {
            blocks[block].factors[0][row] = file.factors[block][0];
            blocks[block].factors[1][row] = file.factors[block][1];
            set_codes(blocks[block].codes, row, [&](int quad) INLINED {
                const uint32_t low = word_at(file.low[block / 4][block % 2] + 4 * quad) >> 4 * (block / 2 % 2);
                const uint32_t high = word_at(file.high[block / 4] + 4 * quad) >> 2 * (block % 4);
                return move_bits<0, 4, 0>(low) | move_bits<0, 2, 4>(high);
            });
        }
    }
    template <int kStep>
    ALWAYS_INLINE typename Isa::Words step(int block, int half) const {
        return blocks[block].codes.template get<kStep>(half);
    }
    ALWAYS_INLINE typename Isa::Floats scale(int block, int part, int half) const {
        const int row = half * Isa::kLanes;
        return Isa::load_halves(scales + row) * Isa::to_floats(Isa::widen(blocks[block].factors[part] + row));
    }
};

template <class Span>
void pack_quantized(const uint8_t* file_rows, int64_t rows, int64_t width, uint8_t* panel) {
    using File = typename Span::File;
    static_assert(sizeof(Span) == Span::kRows * sizeof(File));
    const int64_t spans = width / (Span::kBlocks * kBlockWidth);
    for (int64_t index = 0; index < spans; ++index) {
        for (int64_t row = 0; row < Span::kRows; ++row) {
            static constexpr File kZeros{};
            const File& file = row < rows ? reinterpret_cast<const File*>(file_rows)[row * spans + index] : kZeros;
            reinterpret_cast<Span*>(panel)[index].set(row, file);
        }
    }
}

// Gives the same bits as upstream's dequantisation. The other rows come along in the vectors, and are dropped.
template <class Isa, class Span>
void unpack_quantized(const uint8_t* panel, int64_t row, int64_t width, float* out) {
    const int half = row / Isa::kLanes, lane = row % Isa::kLanes;
    for (int64_t index = 0; index < width / kBlockWidth; ++index) {
        const Span& span = reinterpret_cast<const Span*>(panel)[index / Span::kBlocks];
        const int block = index % Span::kBlocks;
        float minimum = 0;
        if constexpr (Span::kHasMinimum) {
            minimum = span.minimum(block, half)[lane];
        }
        unroll<kBlockQuads>([&](auto quad) INLINED {
            const float scale = span.scale(block, quad * Span::kParts / kBlockQuads, half)[lane];
            const uint32_t bytes = span.template step<quad>(block, half)[lane] ^ Span::Dot::kFlipped;
            for (int i = 0; i < 4; ++i) {
                *out++ = scale * (static_cast<int>(bytes >> 8 * i & 255) - Span::kOffset) - minimum;
            }
        });
    }
}

}  // namespace
}  // namespace ollama_native::kernels
