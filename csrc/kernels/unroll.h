// Loops over register tiles. An array stays in registers only if every index into it is a constant.
#pragma once

#include <type_traits>
#include <utility>

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))

// Headers like this one are compiled once for each instruction set. The unnamed namespace keeps the linker from
// handing one set's copy of a function to another.
namespace ollama_native::kernels {
namespace {

template <class Body, int... kIndex>
ALWAYS_INLINE void unroll_each(Body&& body, std::integer_sequence<int, kIndex...>) {
    (body(std::integral_constant<int, kIndex>{}), ...);
}

// Calls body(0), ..., body(kCount - 1).
template <int kCount, class Body>
ALWAYS_INLINE void unroll(Body&& body) {
    unroll_each(body, std::make_integer_sequence<int, kCount>{});
}

// Calls body(count) with `count`, which is 1 to kMost, as a compile-time constant.
template <int kMost, class Body>
ALWAYS_INLINE void with_constant(int64_t count, Body&& body) {
    if (count == kMost) {
        body(std::integral_constant<int, kMost>{});
    } else if constexpr (kMost > 1) {
        with_constant<kMost - 1>(count, body);
    }
}

template <class T>
ALWAYS_INLINE T smaller(T a, T b) {
    return a < b ? a : b;
}

}  // namespace
}  // namespace ollama_native::kernels
