// A format for matmul.h that is ready to multiply: a byte for each weight, and its scales as floats.
//
// Taking a block of Q4_K out of its bits costs 54 instructions, beside 144 for six tokens with VNNI. So before many
// groups of tokens pass over some panels, a thread unpacks them once into memory that stays in its cache. The values
// and the order of the sums are those of the packed format, and so are the results.
#pragma once

#include "codes.h"

namespace ollama_native::kernels {
namespace {

template <class Isa, class Packed>
struct Unpacked {
    using Dot = typename Packed::Dot;
    using Input = typename Packed::Input;
    static constexpr int kRows = Packed::kRows, kOffset = Packed::kOffset, kBlocks = 1, kParts = Packed::kParts;
    static constexpr bool kHasMinimum = Packed::kHasMinimum, kHasRowScale = false;

    typename Isa::Words quads[kBlockQuads][2];
    typename Isa::Floats factors[kParts + kHasMinimum][2];

    ALWAYS_INLINE void set(const Packed& span, int block, int half) {
        unroll<kBlockQuads>([&](auto quad) INLINED { quads[quad][half] = span.template step<quad>(block, half); });
        unroll<kParts>([&](auto part) INLINED { factors[part][half] = span.scale(block, part, half); });
        if constexpr (kHasMinimum) {
            factors[kParts][half] = span.minimum(block, half);
        }
    }
    template <int kStep>
    ALWAYS_INLINE typename Isa::Words step(int, int half) const {
        return quads[kStep][half];
    }
    typename Isa::Floats scale(int, int part, int half) const { return factors[part][half]; }
    typename Isa::Floats minimum(int, int half) const { return factors[kParts][half]; }
};

template <class Isa, class Packed>
void unpack_panels(const uint8_t* __restrict panels, int64_t count, int64_t width, uint8_t* __restrict out) {
    static_assert(sizeof(Unpacked<Isa, Packed>) <= Packed::kRows * kUnpackedBlockBytes);
    const auto* span = reinterpret_cast<const Packed*>(panels);
    auto* target = reinterpret_cast<Unpacked<Isa, Packed>*>(out);
    for (const auto* end = target + count * (width / kBlockWidth); target < end; ++span) {
        for (int block = 0; block < Packed::kBlocks; ++block, ++target) {
            unroll<2>([&](auto half) INLINED { target->set(*span, block, half); });
        }
    }
}

}  // namespace
}  // namespace ollama_native::kernels
