#include "ggml_weights.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <string_view>
#include <thread>
#include <vector>

namespace ollama_native::kernels {
namespace {

// A chunk is read once from memory and then once for each group of tokens. This is half of the smallest L2 cache
// that has AVX2; the other half is for the activations that stream through.
constexpr size_t kChunkBytes = 128 << 10;
// Covers the latency of memory at the rate at which one core reads it.
constexpr size_t kPrefetchDistance = 2048;
// A huge page, which the thread that first writes to it has to clear.
constexpr int64_t kPackingBytes = 2 << 20;
constexpr int64_t kMostPackingThreads = 8;

WeightType weight_type(ggml_type type) {
    switch (type) {
        case GGML_TYPE_Q8_0:
            return WeightType::q8_0;
        case GGML_TYPE_Q4_0:
            return WeightType::q4_0;
        case GGML_TYPE_Q5_0:
            return WeightType::q5_0;
        case GGML_TYPE_Q4_K:
            return WeightType::q4_k;
        case GGML_TYPE_Q5_K:
            return WeightType::q5_k;
        case GGML_TYPE_Q6_K:
            return WeightType::q6_k;
        case GGML_TYPE_IQ4_XS:
            return WeightType::iq4_xs;
        case GGML_TYPE_IQ4_NL:
            return WeightType::iq4_nl;
        case GGML_TYPE_MXFP4:
            return WeightType::mxfp4;
        case GGML_TYPE_F16:
            return WeightType::f16;
        case GGML_TYPE_BF16:
            return WeightType::bf16;
        default:
            return WeightType::count;
    }
}

void pack_panel(const Weights& weights, const uint8_t* file_rows, int64_t rows, const ggml_tensor* tensor,
                uint8_t* panel) {
    std::vector<uint8_t> padded;
    if (weights.width != tensor->ne[0]) {
        const size_t row_bytes = ggml_row_size(tensor->type, weights.width);
        padded.resize(rows * row_bytes);
        for (int64_t row = 0; row < rows; ++row) {
            std::memcpy(&padded[row * row_bytes], file_rows + row * tensor->nb[1], tensor->nb[1]);
        }
    }
    weights.matmul->pack(padded.empty() ? file_rows : padded.data(), rows, weights.width, panel);
}

}  // namespace

bool is_encoder_matrix(const ggml_tensor* weights) {
    constexpr std::string_view kLayer = "v.blk.";
    constexpr std::string_view kEndings[] = {".attn_q.weight",   ".attn_k.weight",   ".attn_v.weight",
                                             ".attn_qkv.weight", ".attn_out.weight", ".ffn_up.weight",
                                             ".ffn_gate.weight", ".ffn_down.weight"};
    const std::string_view name = weights->name;
    const size_t number_end = name.rfind(kLayer, 0) == 0 ? name.find('.', kLayer.size()) : name.npos;
    return number_end != name.npos && ggml_is_matrix(weights) && weights->ne[1] >= kFewestHalfRows &&
           std::count(std::begin(kEndings), std::end(kEndings), name.substr(number_end));
}

const Matmul* matmul_for(const KernelSet& set, const ggml_tensor* weights) {
    const WeightType type = weight_type(weights->type);
    const bool fits = type != WeightType::count && (weights->ne[0] % kBlockWidth == 0 || is_encoder_matrix(weights));
    return fits ? &set.matmul[static_cast<size_t>(type)] : nullptr;
}

int64_t Weights::chunk_panels(int64_t groups) const {
    const int64_t most = kMostChunkRows / matmul->panel_rows;
    if (groups == 1) {
        return most;
    }
    return groups <= kStreamingGroups ? 1 : std::clamp<int64_t>(kChunkBytes / panel_bytes, 1, most);
}

int64_t Weights::unpacked_chunk_panels() const {
    return std::clamp<int64_t>(kChunkBytes / unpacked_panel_bytes(), 1, kMostChunkRows / matmul->panel_rows);
}

Product Weights::product(Range chunk, int64_t expert, int64_t index, int64_t groups) const {
    Product product{};
    product.weights = panel(chunk.begin, expert);
    product.rows = rows_of(chunk).size();
    product.width = width;
    const auto start = reinterpret_cast<uintptr_t>(product.weights);
    const size_t blocks = width / kBlockWidth, step = panel_bytes / blocks;
    if (groups == 1) {
        product.ahead = start + kPrefetchDistance;
        product.ahead_step = step;
    } else if (const int64_t fetchers = std::min<int64_t>(groups, step / kCacheLine); index < fetchers) {
        // Only the first group finds the weights in memory. So that memory is never idle while the others compute,
        // each group fetches its part of the next chunk.
        product.ahead_step = whole_lines(divide_up(step, fetchers));
        const size_t done = index * product.ahead_step * blocks * chunk.size(), size = chunk.size() * panel_bytes;
        product.ahead = start + size + done;
        product.ahead_step *= done < size;
    }
    return product;
}

void pack_weights(const KernelSet& set, ggml_tensor* tensor, const uint8_t* file_rows) {
    const Weights weights(set, tensor);
    const int64_t panels = tensor->ne[2] * weights.panels;
    const int64_t parts = std::min(panels, divide_up(panels * weights.panel_bytes, kPackingBytes));
    std::atomic<int64_t> next{0};
    const auto pack = [&] {
        for (int64_t part = next++; part < parts; part = next++) {
            const Range own = share(panels, part, parts);
            for (int64_t panel = own.begin; panel < own.end; ++panel) {
                const int64_t expert = panel / weights.panels, index = panel % weights.panels;
                const Range rows = weights.rows_of({index, index + 1});
                pack_panel(weights, file_rows + expert * tensor->nb[2] + rows.begin * tensor->nb[1], rows.size(),
                           tensor, weights.panel(index, expert));
            }
        }
    };
    // No pool exists while a model loads. Where a thread cannot be started, the others do its parts.
    std::vector<std::future<void>> helpers;
    const int64_t threads = std::min<int64_t>({parts, std::thread::hardware_concurrency(), kMostPackingThreads});
    for (int64_t i = 1; i < threads; ++i) {
        helpers.push_back(std::async(std::launch::async | std::launch::deferred, pack));
    }
    pack();
}

void get_rows(const KernelSet& set, const ggml_compute_params& params, ggml_tensor* node) {
    const Weights weights(set, node->src[0]);
    const ggml_tensor* ids = node->src[1];
    const Range own = share(ids->ne[0], params.ith, params.nth);
    for (int64_t i = own.begin; i < own.end; ++i) {
        const int64_t row = *reinterpret_cast<const int32_t*>(static_cast<const char*>(ids->data) + i * ids->nb[0]);
        GGML_ASSERT(row >= 0 && row < weights.rows);
        const int64_t panel_rows = weights.matmul->panel_rows;
        weights.matmul->unpack_row(weights.panel(row / panel_rows), row % panel_rows, weights.width,
                                   element<float>(node, i));
    }
}

}  // namespace ollama_native::kernels
