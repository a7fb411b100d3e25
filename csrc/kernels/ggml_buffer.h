// The buffer type through which ggml's CPU back end hands us weights and nodes.
#pragma once

#include "ggml-backend.h"
#include "kernels.h"

struct ggml_compute_params;

// Called by the patched upstream; patches/ says why.
ggml_backend_buffer_type_t ollama_native_buffer_type();
void ollama_native_order_graph(ggml_cgraph* graph);
extern "C" int ollama_native_run_nodes(const ggml_compute_params* params, const ggml_cgraph* graph, int index);

namespace ollama_native::kernels {

// Makes a weight that has no data yet, or a node without packed weights, use `set` in place of the active one, so that
// tests and benchmarks can compare sets in one process. For a node, null means upstream's kernel.
void pin(ggml_tensor* tensor, const KernelSet* set);

// The set that is pinned to a node, or else the active one.
const KernelSet* set_for(const ggml_tensor* node);

// Gives memory to the weights of an image encoder: ours to its matrices, and of `type` to the rest.
ggml_backend_buffer_t allocate_encoder(ggml_context* context, ggml_backend_buffer_type_t type);

// Null if the tensor is not one of our weights.
const KernelSet* packed_for(const ggml_tensor* weights);

}  // namespace ollama_native::kernels
