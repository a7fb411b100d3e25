#include "ggml_functions.h"

#include "ggml_weights.h"

// Called by the patched upstream.
void* ollama_native_cpu_functions() {
    using namespace ollama_native::kernels;
    static Functions functions{
        ggml_threadpool_new,
        ggml_threadpool_free,
        ggml_graph_plan,
        ggml_graph_compute,
        supported,
        active,
        pin,
        ollama_native_buffer_type,
        allocate_encoder,
        [](const ggml_tensor* weights) { return supported()[0] && matmul_for(*supported()[0], weights); },
    };
    return &functions;
}
