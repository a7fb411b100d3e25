// Runs ggml's graph nodes on our kernels: which nodes qualify, their scratch memory, and who computes which part.
#pragma once

#include "ggml-cpu-impl.h"
#include "ggml.h"
#include "kernels.h"

namespace ollama_native::kernels {

// All of the graph's threads call the functions that take `params` together.

size_t mul_mat_scratch(const Matmul& matmul, const ggml_tensor* node, int threads);
void mul_mat(const Matmul& matmul, const ggml_compute_params& params, ggml_tensor* node);

void get_rows(const Matmul& matmul, const ggml_compute_params& params, ggml_tensor* node);

bool can_attend(const KernelSet& set, const ggml_tensor* node);
size_t attention_scratch(const KernelSet& set, const ggml_tensor* node, int threads);
void attention(const KernelSet& set, const ggml_compute_params& params, ggml_tensor* node);

}  // namespace ollama_native::kernels
