// How tokens are rounded to integers and laid out for the matrix product.
#pragma once

#include "kernels.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

// `Dot` is the instruction set's way to multiply one range of weights, and decides what a token's integers look like.
// Weights are stored with `kOffset` added, and a block of them has `kParts` scales.
template <class Isa, class Dot, int kOffset, int kParts>
struct Activations {
    // One block of each token of a group.
    struct Block {
        typename Dot::Step steps[kGroupTokens][Dot::kSteps];
        // What each part's sum starts from, to cancel the offset.
        int32_t seeds[kParts][kGroupTokens];
        float scales[kGroupTokens];
        // Of the rounded values, for weights that subtract a minimum.
        float sums[kGroupTokens];
    };

    static size_t group_bytes(int64_t width) { return width / kBlockWidth * sizeof(Block); }

    // Rounds each block to the nearest multiples of its largest magnitude over `Dot::kLargestInput`.
    static void quantize(const float* token, int64_t width, int64_t slot, uint8_t* group) {
        constexpr int kVectors = kBlockWidth / Isa::kLanes, kPartVectors = kVectors / kParts;
        auto* block = reinterpret_cast<Block*>(group);
        for (const float* end = token + width; token < end; token += kBlockWidth, ++block) {
            typename Isa::Floats values[kVectors];
            typename Isa::Floats magnitude = Isa::splat(0);
            unroll<kVectors>([&](auto i) INLINED {
                values[i] = Isa::load(token + i * Isa::kLanes);
                magnitude = Isa::max(magnitude, Isa::abs(values[i]));
            });
            const float largest = Isa::largest(magnitude), scale = largest / Dot::kLargestInput;
            // Below this the inverse would overflow, and the block adds nothing to any sum.
            const auto inverse = Isa::splat(largest > 1e-33f ? Dot::kLargestInput / largest : 0.0f);
            typename Isa::Ints rounded[kVectors];
            unroll<kVectors>([&](auto i) INLINED { rounded[i] = Isa::to_ints(values[i] * inverse); });
            Dot::store(rounded, block->steps[slot]);
            block->scales[slot] = scale;
            if constexpr (kOffset != 0) {
                // Unsigned, because the sum of a block of NaNs means nothing and may overflow.
                uint32_t total = 0;
                unroll<kParts>([&](auto part) INLINED {
                    typename Isa::Words lanes{};
                    unroll<kPartVectors>(
                        [&](auto i) INLINED { lanes += typename Isa::Words(rounded[part * kPartVectors + i]); });
                    const uint32_t sum = Isa::sum(Dot::meeting_offset(lanes));
                    block->seeds[part][slot] = static_cast<int32_t>(sum * static_cast<uint32_t>(-kOffset));
                    total += sum;
                });
                block->sums[slot] = static_cast<int32_t>(total) * scale;
            }
        }
    }
};

}  // namespace
}  // namespace ollama_native::kernels
