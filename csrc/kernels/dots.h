// Sums of products on instructions that multiply and add in one step (VNNI).
//
// A dot says how a block of activations is stored, as `kSteps` values to broadcast, and multiplies a tile by it. Its
// `sum` sets sums[t][half] to seed(t) plus the products of weights(step, half) and input(t, step) for `kCount` steps.
// Weights reach it with the bits `kFlipped` inverted. `meeting_offset` zeroes the lanes of the activations whose
// weights have no offset after that.
#pragma once

#include "kernels.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

template <int kStepsOfBlock, int kLargestOfInput>
struct DotLayout {
    using Step = int32_t;
    static constexpr int kSteps = kStepsOfBlock;
    static constexpr float kLargestInput = kLargestOfInput;
    static constexpr uint32_t kFlipped = 0;

    template <class Words>
    static ALWAYS_INLINE Words meeting_offset(Words activations) {
        return activations;
    }
};

// Four unsigned bytes times four signed ones, as upstream rounds them.
template <class Isa>
struct ByteLayout : DotLayout<kBlockWidth / 4, 127> {
    template <class Rounded>
    static ALWAYS_INLINE void store(const Rounded& rounded, int32_t* steps) {
        Isa::store_bytes(rounded, steps);
    }
};

// Two signed 16-bit integers times two. halves.h has the reason for their range.
template <class Isa>
struct ShortLayout : DotLayout<kBlockWidth / 2, 11585> {
    template <class Rounded>
    static ALWAYS_INLINE void store(const Rounded& rounded, int32_t* steps) {
        Isa::store_shorts(rounded, steps);
    }
};

// `Add::apply(sum, weights, activations)` adds one step's products to a sum.
template <class Isa, class Layout, class Add>
struct DirectDot : Layout {
    template <int kCount, class Ints, int kTokens, class Seed, class Weights, class Input>
    static ALWAYS_INLINE void sum(Ints (&sums)[kTokens][2], Seed seed, Weights weights, Input input) {
        unroll<kTokens>([&](auto t) INLINED { sums[t][0] = sums[t][1] = seed(t); });
        unroll<kCount>([&](auto step) INLINED {
            const Ints first = Ints(weights(step, 0)), second = Ints(weights(step, 1));
            unroll<kTokens>([&](auto t) INLINED {
                const Ints x = Isa::splat_int(input(t, step));
                Add::apply(sums[t][0], first, x);
                Add::apply(sums[t][1], second, x);
            });
        });
    }
};

}  // namespace
}  // namespace ollama_native::kernels
