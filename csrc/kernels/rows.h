// The steps on single rows that go before and after a matrix product.
#pragma once

#include <cstring>

#include "exponent.h"
#include "kernels.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

// out[i] = function(inputs[i]...), where `out` may be one of the inputs.
template <class Isa, class Function, class... Inputs>
ALWAYS_INLINE void map(int64_t width, float* out, Function function, Inputs... inputs) {
    int64_t i = 0;
    for (; i + Isa::kLanes <= width; i += Isa::kLanes) {
        Isa::store(out + i, function(Isa::load(inputs + i)...));
    }
    if (i < width) {
        const size_t bytes = (width - i) * sizeof(float);
        const auto load_last = [&](const float* input) {
            typename Isa::Floats last{};
            std::memcpy(&last, input + i, bytes);
            return last;
        };
        const auto last = function(load_last(inputs)...);
        std::memcpy(out + i, &last, bytes);
    }
}

// The mean of function(row[i]) over whole blocks. Each column of a block has a sum of its own, whatever the
// instruction set.
template <class Isa, class Function>
ALWAYS_INLINE float mean(const float* row, int64_t width, Function function) {
    constexpr int kVectors = kBlockWidth / Isa::kLanes;
    typename Isa::Floats sums[kVectors] = {};
    for (int64_t column = 0; column < width; column += kBlockWidth) {
        unroll<kVectors>([&](auto i) INLINED { sums[i] += function(Isa::load(row + column + i * Isa::kLanes)); });
    }
    return static_cast<float>(Isa::sum(Isa::add_as_doubles(sums)) / width);
}

template <class Isa>
void normalize(const Norm& norm, const float* row, int64_t width, float* out) {
    using Floats = typename Isa::Floats;
    const auto centre = Isa::splat(norm.centred ? mean<Isa>(row, width, [](Floats x) { return x; }) : 0);
    const float variance = mean<Isa>(row, width, [&](Floats x) { return (x - centre) * (x - centre); });
    const auto scale = Isa::splat(1 / __builtin_sqrtf(variance + norm.epsilon));
    const auto scaled = [&](Floats x, Floats weight) INLINED { return (x - centre) * scale * weight; };
    if (norm.bias) {
        map<Isa>(
            width, out, [&](Floats x, Floats w, Floats b) { return scaled(x, w) + b; }, row, norm.weight, norm.bias);
    } else {
        map<Isa>(width, out, scaled, row, norm.weight);
    }
}

template <class Isa>
void add(const float* first, const float* second, int64_t width, float* out) {
    map<Isa>(width, out, [](auto a, auto b) { return a + b; }, first, second);
}

// x / (1 + 2^power).
template <class Isa>
ALWAYS_INLINE typename Isa::Floats damp(typename Isa::Floats x, typename Isa::Floats power) {
    return x / (Isa::splat(1) + exp2_below<Isa>(Isa::min(power, Isa::splat(120)), Isa::splat(0)));
}

template <class Isa, class Function>
ALWAYS_INLINE void map_gated(const float* row, const float* factors, int64_t width, float* out, Function function) {
    if (factors) {
        map<Isa>(width, out, [&](auto x, auto factor) INLINED { return function(x) * factor; }, row, factors);
    } else {
        map<Isa>(width, out, function, row);
    }
}

template <class Isa>
void activate(Activation activation, const float* row, const float* factors, int64_t width, float* out) {
    using Floats = typename Isa::Floats;
    if (activation == Activation::silu) {
        map_gated<Isa>(row, factors, width, out, [](Floats x) INLINED { return damp<Isa>(x, x * -kLog2E); });
    } else {
        // The usual approximation by tanh, as upstream has it, where (1 + tanh(u)) / 2 = 1 / (1 + e^-2u).
        map_gated<Isa>(row, factors, width, out, [](Floats x) INLINED {
            return damp<Isa>(x, x * (x * x * 0.044715f + 1.0f) * (-2 * 0.7978845608f * kLog2E));
        });
    }
}

template <class Isa>
void rotate(const Rotation& rotation, const float* head, float* out) {
    const int64_t half = rotation.width / 2;
    const auto turn = [&](int64_t i, auto own, auto partner) INLINED {
        Isa::store(out + i, Isa::fma(own, Isa::load(rotation.cosines + i), partner * Isa::load(rotation.sines + i)));
    };
    for (int64_t i = 0; i < half; i += Isa::kLanes) {
        const auto first = Isa::load(head + i), second = Isa::load(head + half + i);
        turn(i, first, rotation.by_halves ? second : Isa::swap_neighbours(first));
        turn(half + i, second, rotation.by_halves ? first : Isa::swap_neighbours(second));
    }
}

}  // namespace
}  // namespace ollama_native::kernels
