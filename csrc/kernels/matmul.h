// The integer matrix product, for any instruction set and weight format.
//
// Each lane holds a weight row and activations are broadcast from memory, so there is no shuffle and no horizontal
// sum. A block's 32 products are summed exactly as integers, then scaled and added to a float in block order.
//
// A tile is two vectors of rows by up to six tokens. Its 12 sums are enough to hide the latency of two multipliers,
// and with two weights, an activation and a product they fill AVX2's 16 registers. AVX-512 has room for the 12
// floats too.
#pragma once

#include <cstring>

#include "formats.h"
#include "halves.h"
#include "kernels.h"
#include "unpacked.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

template <class Span>
constexpr size_t kPanelHeadBytes = Span::kHasRowScale ? Span::kRows * sizeof(float) : 0;

template <class Span>
size_t panel_bytes(int64_t width) {
    return kPanelHeadBytes<Span> + width / (Span::kBlocks * kBlockWidth) * sizeof(Span);
}

template <class Isa, class Span, int kTokens>
ALWAYS_INLINE void add_block(const Span& span, int block, const typename Span::Input::Block& input,
                             typename Isa::Floats (&totals)[kTokens][2]) {
    constexpr int kSteps = Span::Dot::kSteps / Span::kParts;
    unroll<Span::kParts>([&](auto part) INLINED {
        constexpr int kFirst = part * kSteps;
        typename Isa::Ints sums[kTokens][2];
        Span::Dot::template sum<kSteps>(
            sums, [&](int t) INLINED { return Isa::splat_int(Span::kOffset ? input.seeds[part][t] : 0); },
            [&](auto step, int half)
                INLINED { return span.template step<kFirst + decltype(step)::value>(block, half); },
            [&](int t, int step) INLINED -> const auto& { return input.steps[t][kFirst + step]; });
        unroll<2>([&](auto half) INLINED {
            auto weight_scale = Isa::splat(1);
            if constexpr (!Span::kHasRowScale) {
                weight_scale = span.scale(block, part, half);
            }
            unroll<kTokens>([&](auto t) INLINED {
                const auto scale = weight_scale * Isa::splat(input.scales[t]);
                totals[t][half] = Isa::fma(Isa::to_floats(sums[t][half]), scale, totals[t][half]);
            });
            if constexpr (Span::kHasMinimum) {
                const auto minimum = span.minimum(block, half);
                unroll<kTokens>([&](auto t) INLINED {
                    totals[t][half] = Isa::fma(-minimum, Isa::splat(input.sums[t]), totals[t][half]);
                });
            }
        });
    });
}

template <class Isa, class Span, int kTokens>
__attribute__((noinline)) void multiply_tokens(const Product& product) {
    const uint8_t* panel = product.weights;
    uintptr_t ahead = product.ahead;
    const size_t ahead_step = product.ahead_step;
    for (int64_t row = 0; row < product.rows; row += Span::kRows) {
        typename Isa::Floats totals[kTokens][2];
        unroll<kTokens>([&](auto t) INLINED { totals[t][0] = totals[t][1] = Isa::splat(0); });
        const auto* span = reinterpret_cast<const Span*>(panel + kPanelHeadBytes<Span>);
        const auto* input = reinterpret_cast<const typename Span::Input::Block*>(product.group);
        for (const auto* end = input + product.width / kBlockWidth; input < end; ++span) {
#pragma GCC unroll 1
            for (int block = 0; block < Span::kBlocks; ++block, ++input) {
                // Hardware prefetchers stop at each 4 KiB page. Prefetching past the end of the weights is harmless.
                for (size_t offset = 0; offset < ahead_step; offset += 64) {
                    __builtin_prefetch(reinterpret_cast<const void*>(ahead + offset));
                }
                ahead += ahead_step;
                add_block<Isa>(*span, block, *input, totals);
            }
        }
        const int64_t rows = product.rows - row;
        unroll<kTokens>([&](auto t) INLINED {
            float last[Span::kRows];
            float* target = rows < Span::kRows ? last : product.out[t] + row;
            unroll<2>([&](auto half) INLINED {
                if constexpr (Span::kHasRowScale) {
                    totals[t][half] *= Isa::load(reinterpret_cast<const float*>(panel) + half * Isa::kLanes);
                }
                Isa::store(target + half * Isa::kLanes, totals[t][half]);
            });
            if (rows < Span::kRows) {
                std::memcpy(product.out[t] + row, last, rows * sizeof(float));
            }
        });
        panel = reinterpret_cast<const uint8_t*>(span);
    }
}

template <class Isa, class Span>
void multiply(const Product& product) {
    with_constant<kGroupTokens>(product.tokens, [&](auto tokens) { multiply_tokens<Isa, Span, tokens>(product); });
}

template <class Isa, class Span>
void multiply_unpacked(const Product& product) {
    if (product.tokens == kGroupTokens) {
        multiply_tokens<Isa, Unpacked<Isa, Span>, kGroupTokens>(product);
    } else {
        multiply_tokens<Isa, Unpacked<Isa, Span>, kGroupTokens - 1>(product);
    }
}

template <class Isa, class Span>
constexpr Matmul make_matmul(decltype(Matmul::pack) pack, decltype(Matmul::unpack_row) unpack_row) {
    static_assert(Span::kRows <= kMostPanelRows);
    using Input = typename Span::Input;
    Matmul matmul{Span::kRows,     panel_bytes<Span>,  pack, unpack_row, Input::group_bytes,
                  Input::quantize, multiply<Isa, Span>};
    if constexpr (sizeof(Span) < Span::kRows * Span::kBlocks * kBlockWidth) {
        matmul.unpack_panels = unpack_panels<Isa, Span>;
        matmul.multiply_unpacked = multiply_unpacked<Isa, Span>;
    }
    return matmul;
}

template <class Isa, class Span>
constexpr Matmul quantized_matmul() {
    return make_matmul<Isa, Span>(pack_quantized<Span>, unpack_quantized<Isa, Span>);
}

template <class Isa, bool kBrain>
constexpr Matmul halves_matmul() {
    return make_matmul<Isa, Halves<Isa>>(pack_halves<Isa, kBrain>, unpack_halves<Isa>);
}

}  // namespace
}  // namespace ollama_native::kernels
