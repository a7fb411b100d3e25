// What the binding calls in the CPU back end. That is a library which is chosen at run time, so nothing links to it.
#pragma once

#include "ggml-cpu.h"
#include "ggml_buffer.h"

namespace ollama_native::kernels {

struct Functions {
    decltype(&ggml_threadpool_new) new_threads;
    decltype(&ggml_threadpool_free) free_threads;
    decltype(&ggml_graph_plan) plan;
    decltype(&ggml_graph_compute) compute;
    decltype(&kernels::supported) supported;
    decltype(&kernels::active) active;
    decltype(&kernels::pin) pin;
    decltype(&ollama_native_buffer_type) buffer_type;
    decltype(&kernels::allocate_encoder) allocate_encoder;
    // Whether some set has a kernel for a weight of this type and shape.
    bool (*packs)(const ggml_tensor* weights);
};

}  // namespace ollama_native::kernels
