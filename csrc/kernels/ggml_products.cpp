#include "ggml_products.h"

#include <algorithm>
#include <cstring>

namespace ollama_native::kernels {
namespace {

// Up to this many tokens, each thread quantising all of them costs less than a barrier.
constexpr int64_t kPrivateTokens = 2;

size_t group_bytes(const Matmul& matmul, int64_t width) { return whole_lines(matmul.group_bytes(width)); }

// A thread's own memory: a group, one normalised or padded token, and for many tokens an unpacked chunk for each side
// of a gate.
size_t private_bytes(const Weights& weights, int64_t groups) {
    const size_t unpacked = groups >= kUnpackingGroups ? 2 * weights.unpacked_chunk_bytes() : 0;
    return group_bytes(*weights.matmul, weights.width) + whole_lines(weights.width * sizeof(float)) + unpacked;
}

class Run {
  public:
    Run(const KernelSet& set, const ggml_compute_params& params, const Products& products)
        : set_(set),
          params_(params),
          job_(products),
          outputs_(job_.gated ? 1 : job_.count),
          width_(GGML_PAD(job_.input->ne[0], kBlockWidth)),
          tokens_(ggml_nrows(job_.input)),
          groups_(divide_up(tokens_, kGroupTokens)) {
        for (int i = 0; i < job_.count; ++i) {
            weights_[i] = Weights(set, job_.branches[i].weights);
            panels_ += i < outputs_ ? weights_[i].panels : 0;
        }
        const Matmul& matmul = *weights_[0].matmul;
        const size_t own_bytes = private_bytes(weights_[0], groups_);
        uint8_t* const own = aligned_scratch(params) + params.ith * own_bytes;
        group_bytes_ = group_bytes(matmul, width_);
        normalized_ = reinterpret_cast<float*>(own + group_bytes_);
        unpacked_ = own + group_bytes_ + whole_lines(width_ * sizeof(float));
        quantized_ = tokens_ <= kPrivateTokens ? own : aligned_scratch(params) + params.nth * own_bytes;
    }

    void run() {
        const bool alone = tokens_ <= kPrivateTokens;
        // By whole groups, because a group's tokens lie in the same cache lines.
        quantize(alone ? Range{0, 1} : share(groups_, params_.ith, params_.nth));
        const ProductTasks tasks(panels_, groups_, params_.nth);
        const auto run_task = [&](int64_t task) { multiply(tasks.panels(task), tasks.groups(task)); };
        if (tasks.streams()) {
            // The graph's allocator may have given the input's memory to the result of a later node.
            const auto reuses_input = [&](const Branch& branch) { return overlap(branch.out, job_.input); };
            if (!alone || std::any_of(job_.branches, job_.branches + outputs_, reuses_input)) {
                ggml_barrier(params_.threadpool);
            }
            run_task(params_.ith);
        } else {
            run_tasks(params_, tasks.count(), run_task);
        }
    }

  private:
    // Eight tokens make two groups of four: a tile of two would spend its time unpacking weights.
    Range tokens_of(int64_t group) const { return share(tokens_, group, groups_); }

    void quantize(Range groups) {
        for (int64_t group = groups.begin; group < groups.end; ++group) {
            const Range tokens = tokens_of(group);
            for (int64_t slot = 0; slot < tokens.size(); ++slot) {
                const float* row = float_row(job_.input, tokens.begin + slot);
                if (job_.norm) {
                    set_.normalize(*job_.norm, row, width_, normalized_);
                    row = normalized_;
                } else if (const int64_t used = job_.input->ne[0]; used < width_) {
                    std::fill(std::copy_n(row, used, normalized_), normalized_ + width_, 0.0f);
                    row = normalized_;
                }
                weights_[0].matmul->quantize(row, width_, slot, quantized_ + group * group_bytes_);
            }
        }
    }

    // `panels` counts through all outputs in turn.
    void multiply(Range panels, Range groups) {
        for (int output = 0; output < outputs_; ++output) {
            const Weights& weights = weights_[output];
            const bool unpacks = groups.size() >= kUnpackingGroups && weights.matmul->unpack_panels &&
                                 weights_[output + job_.gated].matmul->unpack_panels;
            const int64_t step = unpacks ? weights.unpacked_chunk_panels() : weights.chunk_panels(groups.size());
            const int64_t end = std::min(panels.end, weights.panels);
            for (int64_t first = std::max<int64_t>(panels.begin, 0); first < end; first += step) {
                const Range chunk{first, std::min(end, first + step)};
                for (int side = 0; unpacks && side <= job_.gated; ++side) {
                    const Weights& packed = weights_[output + side];
                    packed.matmul->unpack_panels(packed.panel(first), chunk.size(), width_, unpacked(side));
                }
                for (int64_t group = groups.begin; group < groups.end; ++group) {
                    multiply_chunk(output, chunk, group, groups, unpacks);
                }
            }
            panels = {panels.begin - weights.panels, panels.end - weights.panels};
        }
    }

    uint8_t* unpacked(int side) const { return unpacked_ + side * weights_[0].unpacked_chunk_bytes(); }

    void multiply_chunk(int output, Range chunk, int64_t group, Range groups, bool is_unpacked) {
        const Branch& branch = job_.branches[output];
        const Range tokens = tokens_of(group), rows = weights_[output].rows_of(chunk);
        // The result may lie where the residual does, so sums wait here until they are complete.
        alignas(kCacheLine) float sums[2][kGroupTokens][kMostChunkRows];
        const bool plain = !branch.bias && branch.activation == Activation::none && !branch.residual;
        const auto result = [&](int64_t slot) { return float_row(branch.out, tokens.begin + slot) + rows.begin; };
        for (int side = 0; side <= job_.gated; ++side) {
            const Weights& weights = weights_[output + side];
            Product product = weights.product(chunk, 0, group - groups.begin, groups.size());
            product.group = quantized_ + group * group_bytes_;
            product.tokens = tokens.size();
            for (int64_t slot = 0; slot < tokens.size(); ++slot) {
                product.out[slot] = plain ? result(slot) : sums[side][slot];
            }
            if (is_unpacked) {
                product.weights = unpacked(side);
                weights.matmul->multiply_unpacked(product);
            } else {
                weights.matmul->multiply(product);
            }
        }
        for (int64_t slot = 0; !plain && slot < tokens.size(); ++slot) {
            float* const sum = sums[0][slot];
            float* const factors = job_.gated ? sums[1][slot] : nullptr;
            const bool activates = branch.activation != Activation::none;
            if (const float* bias = factors ? job_.branches[1].bias : nullptr) {
                set_.add(factors, bias + rows.begin, rows.size(), factors);
            }
            if (branch.bias) {
                set_.add(sum, branch.bias + rows.begin, rows.size(), activates || branch.residual ? sum : result(slot));
            }
            if (activates) {
                set_.activate(branch.activation, sum, factors, rows.size(), branch.residual ? sum : result(slot));
            }
            if (branch.residual) {
                set_.add(sum, float_row(branch.residual, tokens.begin + slot) + rows.begin, rows.size(), result(slot));
            }
        }
    }

    const KernelSet& set_;
    const ggml_compute_params& params_;
    const Products& job_;
    const int outputs_;
    const int64_t width_, tokens_, groups_;
    Weights weights_[kMostBranches];
    int64_t panels_ = 0;
    size_t group_bytes_;
    float* normalized_;
    uint8_t* unpacked_;
    uint8_t* quantized_;
};

}  // namespace

size_t products_scratch(const KernelSet& set, const ggml_tensor* node, int threads) {
    const Weights weights(set, node->src[0]);
    const int64_t groups = divide_up(ggml_nrows(node->src[1]), kGroupTokens);
    return threads * private_bytes(weights, groups) + groups * group_bytes(*weights.matmul, weights.width) + kCacheLine;
}

void run_products(const KernelSet& set, const ggml_compute_params& params, const Products& products) {
    Run(set, params, products).run();
}

}  // namespace ollama_native::kernels
