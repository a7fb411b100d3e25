#include "ggml_attention.h"

#include "ggml-impl.h"

namespace ollama_native::kernels {

bool can_attend(const KernelSet& set, const ggml_tensor* node) {
    const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3];
    const bool alibi = ggml_get_op_params_f32(node, 1) != 0;
    return !alibi && has_float_rows(q) && k->type == GGML_TYPE_F16 && v->type == GGML_TYPE_F16 &&
           (!mask || mask->type == GGML_TYPE_F16) && k->nb[0] == sizeof(uint16_t) && v->nb[0] == sizeof(uint16_t) &&
           k->ne[0] >= set.lanes && v->ne[0] >= set.lanes && k->ne[2] == v->ne[2] && k->ne[3] == v->ne[3];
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
    const AttentionTasks tasks(k->ne[2] * q->ne[3], q->ne[1] * group, params.nth);
    const size_t own_bytes = whole_lines(set.attention_scratch(k->ne[0], v->ne[0]) * sizeof(float));

    run_tasks(params, tasks.count(), [&](int64_t task) {
        const int64_t cache_head = tasks.head(task) % k->ne[2], slice = tasks.head(task) / k->ne[2];
        const Range own = tasks.rows(task);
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
