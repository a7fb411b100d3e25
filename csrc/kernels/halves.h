// F16 and BF16 weights, held as 16-bit integers, which multiply twice as fast as floats.
//
// Each row has a power of two as its unit: the smallest that keeps the Euclidean length of each of its blocks within
// kLongestBlock. With activations of at most Dot::kLargestInput, no sum can then overflow. Weights of ordinary size
// stay exact, and the smaller ones move by at most 2^-15 of the longest block's length. On normally distributed
// weights, a product loses less than it would by rounding its activations to F16.
#pragma once

#include <cmath>
#include <cstring>

#include "activations.h"

namespace ollama_native::kernels {
namespace {

constexpr float kLongestBlock = 32760;

// One block of a panel. The panel starts with a float for each row: its unit.
template <class Isa>
struct Halves {
    using Dot = typename Isa::ShortDot;
    using Input = Activations<Isa, Dot, 0, 1>;
    static constexpr int kRows = 2 * Isa::kLanes, kOffset = 0, kBlocks = 1, kParts = 1;
    static constexpr bool kHasMinimum = false, kHasRowScale = true;
    // Rounding adds at most 3 to the length of a block of weights; 5.657 is the root of 32.
    static_assert((kLongestBlock + 3.0) * Dot::kLargestInput * 5.657 < INT32_MAX);

    uint32_t pairs[kBlockWidth / 2][kRows];

    template <int kStep>
    ALWAYS_INLINE typename Isa::Words step(int, int half) const {
        return Isa::load_words(pairs[kStep] + half * Isa::kLanes);
    }
};

template <class Isa, bool kBrain>
ALWAYS_INLINE typename Isa::Floats load_weights(const uint16_t* weights) {
    return kBrain ? typename Isa::Floats(Isa::widen(weights) << 16) : Isa::load_halves(weights);
}

// Not a number if the row holds a weight that is not finite, so that its outputs say so.
template <class Isa, bool kBrain>
float row_unit(const uint16_t* row, int64_t width) {
    double longest = 0;
    for (const uint16_t* end = row + width; row < end; row += kBlockWidth) {
        // These have at most 22 significant bits, so squaring rounds nothing.
        typename Isa::Floats squares[kBlockWidth / Isa::kLanes];
        unroll<kBlockWidth / Isa::kLanes>([&](auto i) INLINED {
            const auto weights = load_weights<Isa, kBrain>(row + i * Isa::kLanes);
            squares[i] = weights * weights;
        });
        const double square = Isa::sum(Isa::add_as_doubles(squares));
        if (!(square < INFINITY)) {
            return NAN;
        }
        longest = square > longest ? square : longest;
    }
    int exponent;
    __builtin_frexp(__builtin_sqrt(longest) / kLongestBlock, &exponent);
    return __builtin_ldexpf(1, longest > 0 ? exponent : -90);
}

template <class Isa, bool kBrain>
void pack_halves(const uint8_t* file_rows, int64_t rows, int64_t width, uint8_t* panel) {
    constexpr int kRows = Halves<Isa>::kRows, kVectors = kBlockWidth / Isa::kLanes;
    const auto* weights = reinterpret_cast<const uint16_t*>(file_rows);
    auto* units = reinterpret_cast<float*>(panel);
    for (int64_t row = 0; row < kRows; ++row) {
        units[row] = row < rows ? row_unit<Isa, kBrain>(weights + row * width, width) : 0;
    }
    auto* block = reinterpret_cast<Halves<Isa>*>(units + kRows);
    for (int64_t column = 0; column < width; column += kBlockWidth, ++block) {
        for (int64_t row = 0; row < kRows; ++row) {
            int32_t pairs[kBlockWidth / 2] = {};
            if (row < rows) {
                const auto inverse = Isa::splat(1 / units[row]);
                typename Isa::Ints rounded[kVectors];
                unroll<kVectors>([&](auto i) INLINED {
                    const uint16_t* source = weights + row * width + column + i * Isa::kLanes;
                    rounded[i] = Isa::to_ints(load_weights<Isa, kBrain>(source) * inverse);
                });
                Isa::ShortDot::store(rounded, pairs);
            }
            unroll<kBlockWidth / 2>([&](auto pair) INLINED { block->pairs[pair][row] = pairs[pair]; });
        }
    }
}

template <class Isa>
void unpack_halves(const uint8_t* panel, int64_t row, int64_t width, float* out) {
    const auto* units = reinterpret_cast<const float*>(panel);
    const auto* blocks = reinterpret_cast<const Halves<Isa>*>(units + Halves<Isa>::kRows);
    for (int64_t column = 0; column < width; ++column) {
        const uint32_t pair = blocks[column / kBlockWidth].pairs[column % kBlockWidth / 2][row];
        out[column] = units[row] * static_cast<int16_t>(pair >> 16 * (column % 2));
    }
}

}  // namespace
}  // namespace ollama_native::kernels
