// Runs ggml's mixture-of-experts product, MUL_MAT_ID, on our kernels.
#pragma once

#include "ggml_weights.h"

namespace ollama_native::kernels {

size_t experts_scratch(const KernelSet& set, const ggml_tensor* node, int threads);
// All of the graph's threads call this together.
void run_experts(const KernelSet& set, const ggml_compute_params& params, ggml_tensor* node);

}  // namespace ollama_native::kernels
