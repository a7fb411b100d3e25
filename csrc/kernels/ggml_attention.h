// Runs ggml's attention node on our kernel.
#pragma once

#include "ggml_work.h"
#include "kernels.h"

namespace ollama_native::kernels {

bool can_attend(const KernelSet& set, const ggml_tensor* node);
size_t attention_scratch(const KernelSet& set, const ggml_tensor* node, int threads);
// All of the graph's threads call this together.
void attention(const KernelSet& set, const ggml_compute_params& params, ggml_tensor* node);

}  // namespace ollama_native::kernels
