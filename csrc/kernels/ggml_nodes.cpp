#include "ggml_nodes.h"

#include <algorithm>

#include "ggml-impl.h"

namespace ollama_native::kernels {
namespace {

constexpr size_t kCacheLine = 64;
// A task's weights are read once from memory and then once for each group of tokens. This is half of the smallest
// L2 cache that has AVX2; the other half is for the activations that stream through.
constexpr size_t kTaskWeightBytes = 128 << 10;
// Up to this many tokens, each thread quantising all of them costs less than a barrier.
constexpr int64_t kPrivateTokens = 2;
// Threads take tasks as they finish, so this bounds how long the others wait for a slow core at the end.
constexpr int64_t kTasksPerThread = 8;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

size_t whole_lines(size_t bytes) { return GGML_PAD(bytes, kCacheLine); }

uint8_t* aligned_scratch(const ggml_compute_params& params) {
    return reinterpret_cast<uint8_t*>(whole_lines(reinterpret_cast<uintptr_t>(params.wdata)));
}

template <class T>
T* element(const ggml_tensor* tensor, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
    return reinterpret_cast<T*>(static_cast<char*>(tensor->data) + i1 * tensor->nb[1] + i2 * tensor->nb[2] +
                                i3 * tensor->nb[3]);
}

struct Range {
    int64_t begin, end;
};

// Part `index` of `count` items cut into `parts` nearly equal runs.
Range share(int64_t count, int64_t index, int64_t parts) {
    return {count * index / parts, count * (index + 1) / parts};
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

}  // namespace

size_t mul_mat_scratch(const Matmul& matmul, const ggml_tensor* node, int threads) {
    const int64_t tokens = ggml_nrows(node->src[1]);
    const int64_t groups = tokens <= kPrivateTokens ? threads : divide_up(tokens, kGroupTokens);
    return groups * whole_lines(matmul.group_bytes(node->src[0]->ne[0])) + kCacheLine;
}

void mul_mat(const Matmul& matmul, const ggml_compute_params& params, ggml_tensor* node) {
    const ggml_tensor* weights = node->src[0];
    const ggml_tensor* input = node->src[1];
    const int64_t width = weights->ne[0], rows = weights->ne[1], tokens = ggml_nrows(input);
    const int64_t panels = divide_up(rows, matmul.panel_rows), groups = divide_up(tokens, kGroupTokens);
    const size_t group_bytes = whole_lines(matmul.group_bytes(width));
    uint8_t* const scratch = aligned_scratch(params) + (tokens <= kPrivateTokens ? params.ith * group_bytes : 0);

    const auto quantize = [&](Range own) {
        for (int64_t token = own.begin; token < own.end; ++token) {
            const int64_t plane = token / input->ne[1];
            const auto* values =
                element<float>(input, token % input->ne[1], plane % input->ne[2], plane / input->ne[2]);
            matmul.quantize(values, width, token % kGroupTokens, scratch + token / kGroupTokens * group_bytes);
        }
    };
    const auto multiply = [&](Range own_panels, Range own_groups) {
        const int64_t row = own_panels.begin * matmul.panel_rows;
        const int64_t row_count = std::min(rows, own_panels.end * matmul.panel_rows) - row;
        for (int64_t group = own_groups.begin; group < own_groups.end; ++group) {
            const int64_t token = group * kGroupTokens;
            matmul.multiply({element<uint8_t>(weights, row), row_count, width, scratch + group * group_bytes,
                             std::min(kGroupTokens, tokens - token), element<float>(node, token) + row,
                             static_cast<size_t>(rows)});
        }
    };

    if (tokens <= kPrivateTokens) {
        // Memory is the limit here, and one long run for each thread streams best.
        quantize({0, tokens});
        multiply(share(panels, params.ith, params.nth), {0, groups});
        return;
    }
    // By whole groups, because a group's tokens lie in the same cache lines.
    const Range own = share(groups, params.ith, params.nth);
    quantize({own.begin * kGroupTokens, std::min(tokens, own.end * kGroupTokens)});

    // Tokens are divided too only when there are too few panels, since that reads the weights again.
    const int64_t wanted = kTasksPerThread * params.nth;
    const int64_t cached_panels = std::max<int64_t>(1, kTaskWeightBytes / (matmul.panel_rows * weights->nb[1]));
    const int64_t row_parts = std::min(panels, std::max(wanted, divide_up(panels, cached_panels)));
    const int64_t token_parts = std::min(divide_up(groups, 4), divide_up(wanted, row_parts));
    run_tasks(params, row_parts * token_parts, [&](int64_t task) {
        multiply(share(panels, task % row_parts, row_parts), share(groups, task / row_parts, token_parts));
    });
}

void get_rows(const Matmul& matmul, const ggml_compute_params& params, ggml_tensor* node) {
    const ggml_tensor* weights = node->src[0];
    const ggml_tensor* ids = node->src[1];
    const Range own = share(ids->ne[0], params.ith, params.nth);
    for (int64_t i = own.begin; i < own.end; ++i) {
        const int64_t row = *reinterpret_cast<const int32_t*>(static_cast<const char*>(ids->data) + i * ids->nb[0]);
        GGML_ASSERT(row >= 0 && row < weights->ne[1]);
        const int64_t within = row % matmul.panel_rows;
        matmul.unpack_row(element<uint8_t>(weights, row - within), within, weights->ne[0], element<float>(node, i));
    }
}

bool can_attend(const KernelSet& set, const ggml_tensor* node) {
    const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3];
    const bool alibi = ggml_get_op_params_f32(node, 1) != 0;
    return !alibi && q->type == GGML_TYPE_F32 && k->type == GGML_TYPE_F16 && v->type == GGML_TYPE_F16 &&
           (!mask || mask->type == GGML_TYPE_F16) && q->nb[0] == sizeof(float) && k->nb[0] == sizeof(uint16_t) &&
           v->nb[0] == sizeof(uint16_t) && k->ne[0] % set.lanes == 0 && v->ne[0] % set.lanes == 0 &&
           k->ne[2] == v->ne[2] && k->ne[3] == v->ne[3];
}

size_t attention_scratch(const KernelSet& set, const ggml_tensor* node, int threads) {
    const size_t floats = set.attention_scratch(node->src[1]->ne[0], node->src[2]->ne[0]);
    return threads * whole_lines(floats * sizeof(float)) + kCacheLine;
}

void attention(const KernelSet& set, const ggml_compute_params& params, ggml_tensor* node) {
    const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2];
    const ggml_tensor *mask = node->src[3], *sinks = node->src[4], *cells = node->src[5];
    const int64_t group = q->ne[2] / k->ne[2];
    // The rows that read one head of the cache in one slice: each token's grouped heads in turn.
    const int64_t rows = q->ne[1] * group, heads = k->ne[2] * q->ne[3];
    const int64_t parts = std::min(rows, std::max(divide_up(rows, kAttentionRows), divide_up(params.nth, heads)));
    const size_t own_bytes = whole_lines(set.attention_scratch(k->ne[0], v->ne[0]) * sizeof(float));

    run_tasks(params, heads * parts, [&](int64_t task) {
        const int64_t cache_head = task % heads % k->ne[2], slice = task % heads / k->ne[2];
        // The last tokens see the most columns, so they go first and the short tasks fill the gaps at the end.
        const Range own = share(rows, parts - 1 - task / heads, parts);
        Query queries[kAttentionRows];
        for (int64_t row = own.begin; row < own.end; ++row) {
            const int64_t token = row / group, head = cache_head * group + row % group;
            queries[row - own.begin] = {
                element<float>(q, token, head, slice),
                mask ? element<uint16_t>(mask, token, head % mask->ne[2], slice % mask->ne[3]) : nullptr,
                sinks ? element<float>(sinks, 0) + head : nullptr, element<float>(node, head, token, slice)};
        }
        const int64_t cache_slice = slice / (q->ne[3] / k->ne[3]);
        Attention job{};
        job.queries = queries;
        job.rows = own.end - own.begin;
        job.keys = element<uint8_t>(k, 0, cache_head, cache_slice);
        job.values = element<uint8_t>(v, 0, cache_head, cache_slice);
        job.key_stride = k->nb[1];
        job.value_stride = v->nb[1];
        job.key_width = k->ne[0];
        job.value_width = v->ne[0];
        job.cells = cells ? element<int32_t>(cells, slice) : nullptr;
        job.columns = cells ? cells->ne[0] : k->ne[1];
        job.scale = ggml_get_op_params_f32(node, 0);
        job.softcap = ggml_get_op_params_f32(node, 2);
        job.scratch = reinterpret_cast<float*>(aligned_scratch(params) + params.ith * own_bytes);
        set.attend(job);
    });
}

}  // namespace ollama_native::kernels
