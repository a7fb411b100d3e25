// Places the weights of an image encoder. Its loader knows one buffer type, and never asks which suits a tensor.
#include <vector>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "ggml_buffer.h"
#include "ggml_weights.h"

ggml_backend_buffer_t ollama_native::kernels::allocate_encoder(ggml_context* context, ggml_backend_buffer_type_t type) {
    const bool packs = active() && type == ggml_backend_cpu_buffer_type();
    std::vector<ggml_tensor*> packed, others;
    for (ggml_tensor* each = ggml_get_first_tensor(context); each; each = ggml_get_next_tensor(context, each)) {
        (packs && is_encoder_matrix(each) && matmul_for(*active(), each) ? packed : others).push_back(each);
    }
    if (packed.empty() || others.empty()) {
        return ggml_backend_alloc_ctx_tensors_from_buft(context, type);
    }
    ggml_backend_buffer_t buffers[] = {
        ggml_backend_buft_alloc_buffer_n(type, others.data(), others.size()),
        ggml_backend_buft_alloc_buffer_n(ollama_native_buffer_type(), packed.data(), packed.size())};
    if (!buffers[0] || !buffers[1]) {
        ggml_backend_buffer_free(buffers[0]);
        ggml_backend_buffer_free(buffers[1]);
        return nullptr;
    }
    return ggml_backend_multi_buffer_alloc_buffer(buffers, 2);
}
