// The int8 matrix product, for any instruction set and weight format.
//
// Each lane holds a weight row and activations are broadcast from memory, so there is no shuffle and no horizontal
// sum. A block's 32 products are summed exactly as integers, then scaled and added to a float in block order.
//
// A tile is two vectors of rows by up to six tokens. Its 12 sums are enough to hide the latency of two multipliers,
// and with two weights, an activation and a product they fill AVX2's 16 registers. AVX-512 has room for the 12
// floats too.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "kernels.h"
#include "q8_0.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

// One block of each token of a group.
template <class Isa>
struct GroupBlock {
    typename Isa::Quad quads[kGroupTokens][kBlockQuads];
    // What a sum starts from, to cancel the 128 that was added to the unsigned weights.
    int32_t seeds[kGroupTokens];
    float scales[kGroupTokens];
};

template <class Isa>
size_t group_bytes(int64_t width) {
    return width / kBlockWidth * sizeof(GroupBlock<Isa>);
}

// Rounds each block to the nearest multiples of its largest magnitude over 127, as upstream does.
template <class Isa>
void quantize(const float* token, int64_t width, int64_t slot, uint8_t* group) {
    constexpr int kVectors = kBlockWidth / Isa::kLanes;
    auto* block = reinterpret_cast<GroupBlock<Isa>*>(group);
    for (const float* end = token + width; token < end; token += kBlockWidth, ++block) {
        typename Isa::Floats values[kVectors];
        typename Isa::Floats magnitude = Isa::splat(0);
        unroll<kVectors>([&](auto i) INLINED {
            values[i] = Isa::load(token + i * Isa::kLanes);
            magnitude = Isa::max(magnitude, Isa::abs(values[i]));
        });
        const float largest = Isa::largest(magnitude);
        // Below this the inverse would overflow, and the block adds nothing to any sum.
        const auto inverse = Isa::splat(largest > 1e-36f ? 127.0f / largest : 0.0f);
        typename Isa::Ints rounded[kVectors];
        unroll<kVectors>([&](auto i) INLINED { rounded[i] = Isa::to_ints(values[i] * inverse); });
        // Unsigned, because the sum of a block of NaNs means nothing and may overflow.
        block->seeds[slot] = static_cast<int32_t>(Isa::store_quads(rounded, block->quads[slot]) * -128u);
        block->scales[slot] = largest / 127.0f;
    }
}

template <class Isa, class Format, int kTokens>
ALWAYS_INLINE void multiply_panel(const typename Format::Block* weights, const GroupBlock<Isa>* group, int64_t blocks,
                                  typename Isa::Floats (&totals)[kTokens][2]) {
    unroll<kTokens>([&](auto t) INLINED { totals[t][0] = totals[t][1] = Isa::splat(0); });
    for (const auto* end = weights + blocks; weights < end; ++weights, ++group) {
        // Hardware prefetchers stop at each 4 KiB page. Prefetching past the end of the weights is harmless.
        unroll<(sizeof(*weights) + 63) / 64>([&](auto line) INLINED {
            __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(weights) + 2048 + 64 * line));
        });
        typename Isa::Ints sums[kTokens][2];
        unroll<kTokens>([&](auto t) INLINED { sums[t][0] = sums[t][1] = Isa::splat_int(group->seeds[t]); });
        unroll<kBlockQuads>([&](auto quad) INLINED {
            Isa::dot(sums, Format::quads(*weights, quad, 0), Format::quads(*weights, quad, 1),
                     [&](int t) INLINED -> const typename Isa::Quad& { return group->quads[t][quad]; });
        });
        unroll<2>([&](auto half) INLINED {
            const auto scales = Format::scales(*weights, half);
            unroll<kTokens>([&](auto t) INLINED {
                const auto scale = scales * Isa::splat(group->scales[t]);
                totals[t][half] = Isa::fma(Isa::to_floats(sums[t][half]), scale, totals[t][half]);
            });
        });
    }
}

template <class Isa, class Format, int kTokens>
__attribute__((noinline)) void multiply_tokens(const Product& product) {
    const int64_t blocks = product.width / kBlockWidth;
    const auto* weights = reinterpret_cast<const typename Format::Block*>(product.weights);
    const auto* group = reinterpret_cast<const GroupBlock<Isa>*>(product.group);
    for (int64_t row = 0; row < product.rows; row += Format::kPanelRows, weights += blocks) {
        typename Isa::Floats totals[kTokens][2];
        multiply_panel<Isa, Format, kTokens>(weights, group, blocks, totals);
        const int64_t rows = product.rows - row;
        unroll<kTokens>([&](auto t) INLINED {
            float last[Format::kPanelRows];
            float* out = product.out + t * product.out_stride + row;
            float* target = rows < Format::kPanelRows ? last : out;
            Isa::store(target, totals[t][0]);
            Isa::store(target + Isa::kLanes, totals[t][1]);
            if (rows < Format::kPanelRows) {
                std::memcpy(out, last, rows * sizeof(float));
            }
        });
    }
}

template <class Isa, class Format>
void multiply(const Product& product) {
    with_constant<kGroupTokens>(product.tokens, [&](auto tokens) { multiply_tokens<Isa, Format, tokens>(product); });
}

template <class Isa, class Format>
constexpr Matmul make_matmul() {
    static_assert(kRowPadding % Format::kPanelRows == 0);
    return {Format::kPanelRows, Format::pack,  Format::unpack_row,
            group_bytes<Isa>,   quantize<Isa>, multiply<Isa, Format>};
}

}  // namespace
}  // namespace ollama_native::kernels
