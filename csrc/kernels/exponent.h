// Powers of two, and functions that are made of them.
#pragma once

#include <initializer_list>

#include "unroll.h"

namespace ollama_native::kernels {
namespace {

constexpr float kLog2E = 1.44269504f;

// 2 to the power of (x - whole), where `whole` is an integer and the result fits a float. Tiny results become zero.
template <class Isa>
ALWAYS_INLINE typename Isa::Floats exp2_below(typename Isa::Floats x, typename Isa::Floats whole) {
    const auto nearest = Isa::round(x);
    const auto fraction = x - nearest;
    // Interpolates 2^f at the Chebyshev nodes of [-1/2, 1/2], to a relative error of 1e-7.
    auto power = Isa::splat(1.339086336e-3f);
    for (const float coefficient : {9.676031918e-3f, 5.550357114e-2f, 2.402210749e-1f, 6.931471880e-1f, 1.000000075f}) {
        power = Isa::fma(power, fraction, Isa::splat(coefficient));
    }
    const auto exponent = nearest - whole;
    // The bound also keeps the products that follow clear of denormals, which are slow.
    return Isa::zero_where_less(exponent, Isa::splat(-80), Isa::times_power_of_two(power, exponent));
}

template <class Isa>
ALWAYS_INLINE typename Isa::Floats tanh(typename Isa::Floats x) {
    const auto one = Isa::splat(1);
    const auto decay = exp2_below<Isa>(Isa::abs(x) * Isa::splat(-2 * kLog2E), Isa::splat(0));
    return Isa::with_sign_of((one - decay) / (one + decay), x);
}

}  // namespace
}  // namespace ollama_native::kernels
