// Products with small float matrices as they lie in the file, such as a router's.
//
// They take little time. But upstream sums them in an order that depends on the number of tokens, and one bit of
// difference in a router's output can change a reply.
#pragma once

#include "halves.h"
#include "kernels.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

template <class Isa, FloatType kType>
ALWAYS_INLINE typename Isa::Floats load_floats(const uint8_t* row, int64_t column) {
    if constexpr (kType == FloatType::f32) {
        return Isa::load(reinterpret_cast<const float*>(row) + column);
    } else {
        return load_weights<Isa, kType == FloatType::bf16>(reinterpret_cast<const uint16_t*>(row) + column);
    }
}

template <class Isa, FloatType kType, int kTokens>
void multiply_float_tokens(const FloatProduct& product) {
    constexpr int kRows = Isa::kSumRegisters / kFloatTokens;
    for (int64_t first = 0; first < product.rows; first += kRows) {
        // A tile that passes the end repeats the last row.
        const auto row = [&](int r) INLINED { return smaller(first + r, product.rows - 1); };
        typename Isa::Floats sums[kRows][kTokens][1] = {};
        for (int64_t column = 0; column < product.width; column += Isa::kLanes) {
            unroll<kRows>([&](auto r) INLINED {
                const auto weights = load_floats<Isa, kType>(product.weights + row(r) * product.row_bytes, column);
                unroll<kTokens>([&](auto t) INLINED {
                    sums[r][t][0] = Isa::fma(weights, Isa::load(product.input[t] + column), sums[r][t][0]);
                });
            });
        }
        unroll<kRows * kTokens>([&](auto i) INLINED {
            product.out[i % kTokens][row(i / kTokens)] = Isa::sum(Isa::add_as_doubles(sums[i / kTokens][i % kTokens]));
        });
    }
}

template <class Isa>
void multiply_floats(const FloatProduct& product) {
    with_constant<kFloatTokens>(product.tokens, [&](auto tokens) {
        switch (product.type) {
            case FloatType::f32:
                return multiply_float_tokens<Isa, FloatType::f32, tokens>(product);
            case FloatType::f16:
                return multiply_float_tokens<Isa, FloatType::f16, tokens>(product);
            case FloatType::bf16:
                return multiply_float_tokens<Isa, FloatType::bf16, tokens>(product);
        }
    });
}

}  // namespace
}  // namespace ollama_native::kernels
