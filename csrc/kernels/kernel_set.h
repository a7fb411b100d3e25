// Instantiates every kernel for one instruction set.
#pragma once

#include "attention.h"
#include "floats.h"
#include "kernels.h"
#include "matmul.h"
#include "rows.h"

namespace ollama_native::kernels {
namespace {

template <class Isa>
constexpr KernelSet make_kernel_set(const char* name) {
    return {name,
            Isa::kLanes,
            // In the order of WeightType.
            {
                quantized_matmul<Isa, Plain<Isa, 8>>(),
                quantized_matmul<Isa, Plain<Isa, 4>>(),
                quantized_matmul<Isa, Plain<Isa, 5>>(),
                quantized_matmul<Isa, WithMinimum<Isa, 4>>(),
                quantized_matmul<Isa, WithMinimum<Isa, 5>>(),
                quantized_matmul<Isa, Q6K<Isa>>(),
                quantized_matmul<Isa, Iq4Xs<Isa>>(),
                quantized_matmul<Isa, Iq4Nl<Isa>>(),
                quantized_matmul<Isa, Mxfp4<Isa>>(),
                halves_matmul<Isa, false>(),
                halves_matmul<Isa, true>(),
            },
            multiply_floats<Isa>,
            normalize<Isa>,
            add<Isa>,
            activate<Isa>,
            rotate<Isa>,
            attention_scratch<Isa>,
            attend<Isa>};
}

}  // namespace
}  // namespace ollama_native::kernels
