// Finds runs of graph nodes that our kernels compute in one step, with one barrier and no stored intermediates.
#pragma once

#include "ggml_work.h"

namespace ollama_native::kernels {

// Puts the products of one input next to each other, such as a layer's queries, keys and values. This comes before
// the graph's memory is allocated.
void gather_products(ggml_cgraph* graph);

// Computes nodes from `index` on, and returns how many: zero if that node is not for us. All of the graph's threads
// call this together.
int run_fused(const ggml_compute_params& params, const ggml_cgraph* graph, int index);

}  // namespace ollama_native::kernels
