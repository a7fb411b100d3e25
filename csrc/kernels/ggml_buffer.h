// The buffer type through which ggml's CPU back end hands us weights and nodes.
#pragma once

#include "ggml-backend.h"
#include "kernels.h"

// Called by the patched back end.
ggml_backend_buffer_type_t ollama_native_buffer_type();

namespace ollama_native::kernels {

// Makes a weight that has no data yet, or an attention node, use `set` in place of the active one, so that tests and
// benchmarks can compare sets in one process. For a node, null means upstream's kernel.
void pin(ggml_tensor* tensor, const KernelSet* set);

}  // namespace ollama_native::kernels
