#include "ggml_rotation.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "ggml-cpu.h"
#include "ggml-impl.h"

namespace ollama_native::kernels {
namespace {

constexpr int kMostNodes = 4;

// A ROPE node's parameters, as ggml lays them out.
struct Rope {
    int32_t unused, width, mode, keeps_fractions, trained_tokens;
    float base, stretch, yarn, gain, beta_fast, beta_slow;
    int32_t sections[4], offset;

    explicit Rope(const ggml_tensor* node) { std::memcpy(this, node->op_params, sizeof(*this)); }
};
static_assert(sizeof(Rope) == GGML_MAX_OP_PARAMS);

bool can_rotate(const KernelSet& set, const ggml_tensor* node) {
    const Rope rope(node);
    const ggml_tensor* input = node->src[0];
    return has_float_rows(input) && node->ne[3] == 1 && rope.offset == 0 &&
           (rope.mode == GGML_ROPE_TYPE_NORMAL || rope.mode == GGML_ROPE_TYPE_NEOX) &&
           rope.width % (2 * set.lanes) == 0;
}

bool can_write(const ggml_tensor* node) {
    const ggml_tensor *rows = node->src[0], *cells = node->src[1];
    return node->type == GGML_TYPE_F16 && rows->type == GGML_TYPE_F32 && ggml_is_matrix(rows) &&
           cells->type == GGML_TYPE_I64 && ggml_is_contiguous(cells);
}

// Sines and cosines for some tokens. All layers ask for the same ones, which cost more than rotating by them.
class Angles {
  public:
    bool are_for(const ggml_tensor* node, Range tokens) const {
        return std::equal(positions_.begin(), positions_.end(), positions(node) + tokens.begin,
                          positions(node) + tokens.end) &&
               std::memcmp(parameters_, node->op_params, sizeof(parameters_)) == 0 &&
               std::equal(divisors_.begin(), divisors_.end(), divisors(node), divisors(node) + count_divisors(node));
    }

    void compute(const ggml_tensor* node, Range tokens) {
        const Rope rope(node);
        std::memcpy(parameters_, node->op_params, sizeof(parameters_));
        positions_.assign(positions(node) + tokens.begin, positions(node) + tokens.end);
        divisors_.assign(divisors(node), divisors(node) + count_divisors(node));
        table_.resize(tokens.size() * 2 * rope.width);
        // YaRN stretches the slow pairs, leaves the fast ones, and blends those between two bounds.
        float bounds[2];
        ggml_rope_yarn_corr_dims(rope.width, rope.trained_tokens, rope.base, rope.beta_fast, rope.beta_slow,
                                 ggml_rope_get_truncate(node), bounds);
        const float gain = rope.gain * (rope.yarn != 0 ? 1 + 0.1f * std::log(1 / rope.stretch) : 1);
        const float slowing = std::pow(rope.base, -2.0f / rope.width),
                    blended = std::max(0.001f, bounds[1] - bounds[0]);
        const int pairs = rope.width / 2;
        const bool halves = rope.mode == GGML_ROPE_TYPE_NEOX;
        for (int64_t token = 0; token < tokens.size(); ++token) {
            float *cosines = &table_[token * 2 * rope.width], *sines = cosines + rope.width;
            float turn = positions_[token];
            for (int pair = 0; pair < pairs; ++pair, turn *= slowing) {
                const float plain = divisors_.empty() ? turn : turn / divisors_[pair];
                const float kept =
                    rope.yarn != 0 ? rope.yarn * std::clamp(1 - (pair - bounds[0]) / blended, 0.0f, 1.0f) : 0;
                const float angle = plain * rope.stretch * (1 - kept) + plain * kept;
                const int first = halves ? pair : 2 * pair, second = first + (halves ? pairs : 1);
                cosines[first] = cosines[second] = std::cos(angle) * gain;
                sines[second] = std::sin(angle) * gain;
                sines[first] = -sines[second];
            }
        }
    }

    const float* of(int64_t token, int64_t width) const { return &table_[token * 2 * width]; }

  private:
    static const int32_t* positions(const ggml_tensor* node) { return element<int32_t>(node->src[1], 0); }
    static const float* divisors(const ggml_tensor* node) {
        return node->src[2] ? element<float>(node->src[2], 0) : nullptr;
    }
    static int count_divisors(const ggml_tensor* node) { return node->src[2] ? Rope(node).width / 2 : 0; }

    int32_t parameters_[GGML_MAX_OP_PARAMS / sizeof(int32_t)] = {};
    std::vector<int32_t> positions_;
    std::vector<float> divisors_, table_;
};

const Angles& angles_for(const ggml_tensor* node, Range tokens) {
    // Two, because sliding-window layers often have a base of their own.
    thread_local Angles recent[2];
    if (!recent[0].are_for(node, tokens)) {
        std::swap(recent[0], recent[1]);
        if (!recent[0].are_for(node, tokens)) {
            recent[0].compute(node, tokens);
        }
    }
    return recent[0];
}

void rotate(const KernelSet& set, const ggml_tensor* node, Range tokens) {
    const Rope rope(node);
    const Angles& angles = angles_for(node, tokens);
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
        const float* cosines = angles.of(token - tokens.begin, rope.width);
        const Rotation rotation{rope.mode == GGML_ROPE_TYPE_NEOX, rope.width, cosines, cosines + rope.width};
        for (int64_t head = 0; head < node->ne[1]; ++head) {
            const float* input = element<float>(node->src[0], head, token);
            float* out = element<float>(node, head, token);
            set.rotate(rotation, input, out);
            if (out != input) {
                std::copy(input + rope.width, input + node->ne[0], out + rope.width);
            }
        }
    }
}

void write_cells(const ggml_tensor* node, Range tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
        const int64_t cell = element<int64_t>(node->src[1], 0)[token];
        GGML_ASSERT(cell >= 0 && cell < node->ne[1]);
        ggml_cpu_fp32_to_fp16(element<float>(node->src[0], token), element<ggml_fp16_t>(node, cell), node->ne[0]);
    }
}

int token_dimension(const ggml_tensor* node) { return node->op == GGML_OP_ROPE ? 2 : 1; }

int64_t count_tokens(const ggml_tensor* node) { return node->src[0]->ne[token_dimension(node)]; }

// Whether a thread that keeps to its own tokens meets nothing that `writer` stores for other tokens in `other`.
bool keeps_apart(const ggml_tensor* writer, const ggml_tensor* other) {
    const auto safe = [&](const ggml_tensor* tensor, bool by_token) {
        return !tensor || !overlap(writer, tensor) ||
               (by_token && writer->op == GGML_OP_ROPE && tensor->data == writer->data &&
                tensor->nb[token_dimension(other)] == writer->nb[2]);
    };
    return safe(other->src[0], true) && safe(other->src[1], false) && safe(other, other->op == GGML_OP_ROPE) &&
           (other->op != GGML_OP_ROPE || safe(other->src[2], false));
}

}  // namespace

int run_rotations(const KernelSet& set, const ggml_compute_params& params, const ggml_cgraph* graph, int index) {
    const ggml_tensor* taken[kMostNodes];
    int count = 0, end = index;
    for (int next = index; next < graph->n_nodes && count < kMostNodes; ++next) {
        const ggml_tensor* node = graph->nodes[next];
        if (ggml_op_is_empty(node->op)) {
            continue;
        }
        const bool fits =
            (node->op == GGML_OP_ROPE && can_rotate(set, node)) || (node->op == GGML_OP_SET_ROWS && can_write(node));
        const auto goes_with = [&](const ggml_tensor* other) {
            return count_tokens(other) == count_tokens(node) && keeps_apart(node, other) && keeps_apart(other, node);
        };
        if (!fits || !(node->flags & GGML_TENSOR_FLAG_COMPUTE) || !std::all_of(taken, taken + count, goes_with)) {
            break;
        }
        taken[count++] = node;
        end = next + 1;
    }
    const Range own = count ? share(count_tokens(taken[0]), params.ith, params.nth) : Range{};
    for (int i = 0; i < count && own.size(); ++i) {
        taken[i]->op == GGML_OP_ROPE ? rotate(set, taken[i], own) : write_cells(taken[i], own);
    }
    return end - index;
}

}  // namespace ollama_native::kernels
