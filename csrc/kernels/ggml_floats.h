// MUL_MAT nodes whose weights are a small float matrix that was not packed.
#pragma once

#include "ggml_work.h"
#include "kernels.h"

namespace ollama_native::kernels {

bool is_float_product(const KernelSet& set, const ggml_tensor* node);

// All of the graph's threads call this together.
void run_float_product(const KernelSet& set, const ggml_compute_params& params, const ggml_tensor* node);

}  // namespace ollama_native::kernels
