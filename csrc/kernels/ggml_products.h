// Matrix products that read one input, with the steps before and after them, divided among ggml's threads.
#pragma once

#include <optional>

#include "ggml_weights.h"

namespace ollama_native::kernels {

constexpr int kMostBranches = 4;

// The result is activation(weights * input + bias) + residual. The last three may be absent.
struct Branch {
    const ggml_tensor* weights;
    const float* bias;
    Activation activation;
    const ggml_tensor* residual;
    ggml_tensor* out;
};

struct Products {
    const ggml_tensor* input;
    std::optional<Norm> norm;
    // Their weights all take activations in the same layout.
    Branch branches[kMostBranches];
    int count;
    // There are two branches, and the first one's result is multiplied by the second's, which is not stored.
    bool gated;
};

// Enough for a MUL_MAT node, and for any products that start with it.
size_t products_scratch(const KernelSet& set, const ggml_tensor* node, int threads);

// All of the graph's threads call this together.
void run_products(const KernelSet& set, const ggml_compute_params& params, const Products& products);

}  // namespace ollama_native::kernels
