// What all nodes need to share work among ggml's threads.
#pragma once

#include <cstdint>

#include "division.h"
#include "ggml-cpu-impl.h"
#include "ggml.h"

namespace ollama_native::kernels {

constexpr size_t kCacheLine = 64;

inline size_t whole_lines(size_t bytes) { return GGML_PAD(bytes, kCacheLine); }

// A node that uses this asks for one cache line more than it needs.
inline uint8_t* aligned_scratch(const ggml_compute_params& params) {
    return reinterpret_cast<uint8_t*>(whole_lines(reinterpret_cast<uintptr_t>(params.wdata)));
}

template <class T>
T* element(const ggml_tensor* tensor, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
    return reinterpret_cast<T*>(static_cast<char*>(tensor->data) + i1 * tensor->nb[1] + i2 * tensor->nb[2] +
                                i3 * tensor->nb[3]);
}

inline bool has_float_rows(const ggml_tensor* tensor) {
    return tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float);
}

// Counts rows across all three outer dimensions.
inline float* float_row(const ggml_tensor* tensor, int64_t row) {
    if (row < tensor->ne[1]) {
        return element<float>(tensor, row);
    }
    const int64_t plane = row / tensor->ne[1];
    return element<float>(tensor, row % tensor->ne[1], plane % tensor->ne[2], plane / tensor->ne[2]);
}

inline bool overlap(const ggml_tensor* a, const ggml_tensor* b) {
    const auto first = reinterpret_cast<uintptr_t>(a->data), second = reinterpret_cast<uintptr_t>(b->data);
    return first < second + ggml_nbytes(b) && second < first + ggml_nbytes(a);
}

// Runs task(0) to task(count - 1) across the threads, once all of them have finished what came before.
template <class Task>
void run_tasks(const ggml_compute_params& params, int64_t count, Task task) {
    if (params.ith == 0) {
        ggml_threadpool_chunk_set(params.threadpool, params.nth);
    }
    ggml_barrier(params.threadpool);
    for (int64_t index = params.ith; index < count; index = ggml_threadpool_chunk_add(params.threadpool, 1)) {
        task(index);
    }
}

}  // namespace ollama_native::kernels
