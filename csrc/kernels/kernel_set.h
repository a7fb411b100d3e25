// Instantiates every kernel for one instruction set.
#pragma once

#include "attention.h"
#include "kernels.h"
#include "matmul.h"
#include "q8_0.h"

namespace ollama_native::kernels {
namespace {

template <class Isa>
constexpr KernelSet make_kernel_set(const char* name) {
    return {name, Isa::kLanes, {make_matmul<Isa, Q8_0<Isa>>()}, attention_scratch, attend<Isa>};
}

}  // namespace
}  // namespace ollama_native::kernels
