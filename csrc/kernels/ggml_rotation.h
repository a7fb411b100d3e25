// The steps between a layer's products and its attention: rotating queries and keys, and writing the cache.
#pragma once

#include "ggml_work.h"
#include "kernels.h"

namespace ollama_native::kernels {

// Computes such nodes from `index` on, with no barrier between them, and returns how many nodes that covered. All of
// the graph's threads call this together.
int run_rotations(const KernelSet& set, const ggml_compute_params& params, const ggml_cgraph* graph, int index);

}  // namespace ollama_native::kernels
