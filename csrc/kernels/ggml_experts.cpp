#include "ggml_experts.h"

#include <algorithm>

namespace ollama_native::kernels {
namespace {

// A pick is one token's choice of one expert, numbered as the rows of the result are.
int64_t count_picks(const ggml_tensor* node) { return node->ne[1] * node->ne[2]; }

// An expert that was picked: where its picks are in the sorted list, and its groups among all groups.
struct Busy {
    int64_t expert;
    Range picks, groups;

    Range picks_of(int64_t group) const {
        const Range own = share(picks.size(), group - groups.begin, groups.size());
        return {picks.begin + own.begin, picks.begin + own.end};
    }
};

// Each thread sorts the picks for itself, which costs less than a barrier.
size_t private_bytes(const ggml_tensor* node) {
    const int64_t experts = node->src[0]->ne[2];
    return whole_lines(experts * sizeof(Busy) + (experts + count_picks(node)) * sizeof(int32_t));
}

// Negative for none, and then the pick's result is zero.
int32_t expert_of(const ggml_tensor* node, int64_t token, int64_t choice) {
    const ggml_tensor* ids = node->src[2];
    return *reinterpret_cast<const int32_t*>(element<char>(ids, token) + choice * ids->nb[0]);
}

void clear_empty_picks(const ggml_tensor* node, Range tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
        for (int64_t choice = 0; choice < node->ne[1]; ++choice) {
            if (expert_of(node, token, choice) < 0) {
                std::fill_n(element<float>(node, choice, token), node->ne[0], 0.0f);
            }
        }
    }
}

// A counting sort. Returns the number of busy experts.
int64_t sort_picks(const ggml_tensor* node, Busy* busy, int32_t* places, int32_t* sorted) {
    const ggml_tensor* ids = node->src[2];
    const int64_t experts = node->src[0]->ne[2];
    const auto each_pick = [&](auto visit) {
        for (int64_t token = 0; token < ids->ne[1]; ++token) {
            for (int64_t i = 0; i < ids->ne[0]; ++i) {
                if (const int32_t expert = expert_of(node, token, i); expert >= 0) {
                    GGML_ASSERT(expert < experts);
                    visit(token * ids->ne[0] + i, expert);
                }
            }
        }
    };
    std::fill_n(places, experts, 0);
    each_pick([&](int64_t, int32_t expert) { ++places[expert]; });
    int64_t count = 0, picks = 0, groups = 0;
    for (int64_t expert = 0; expert < experts; ++expert) {
        if (const int64_t own = places[expert]) {
            places[expert] = picks;
            busy[count] = {expert, {picks, picks + own}, {groups, groups + divide_up(own, kGroupTokens)}};
            picks = busy[count].picks.end;
            groups = busy[count++].groups.end;
        }
    }
    each_pick([&](int64_t pick, int32_t expert) { sorted[places[expert]++] = pick; });
    return count;
}

}  // namespace

size_t experts_scratch(const KernelSet& set, const ggml_tensor* node, int threads) {
    const ggml_tensor* weights = node->src[0];
    const int64_t picks = count_picks(node), groups = std::min(picks, picks / kGroupTokens + weights->ne[2]);
    const size_t group_bytes = whole_lines(matmul_for(set, weights)->group_bytes(weights->ne[0]));
    return threads * private_bytes(node) + groups * group_bytes + kCacheLine;
}

void run_experts(const KernelSet& set, const ggml_compute_params& params, ggml_tensor* node) {
    const Weights weights(set, node->src[0]);
    const ggml_tensor* input = node->src[1];
    const int64_t experts = node->src[0]->ne[2], used = node->ne[1];
    auto* const busy = reinterpret_cast<Busy*>(aligned_scratch(params) + params.ith * private_bytes(node));
    auto* const places = reinterpret_cast<int32_t*>(busy + experts);
    int32_t* const sorted = places + experts;
    const int64_t count = sort_picks(node, busy, places, sorted);
    clear_empty_picks(node, share(node->ne[2], params.ith, params.nth));
    if (count == 0) {
        return;
    }

    uint8_t* const quantized = aligned_scratch(params) + params.nth * private_bytes(node);
    const size_t group_bytes = whole_lines(weights.matmul->group_bytes(weights.width));
    const Range own = share(busy[count - 1].groups.end, params.ith, params.nth);
    for (const Busy* each = busy; each < busy + count; ++each) {
        const int64_t end = std::min(own.end, each->groups.end);
        for (int64_t group = std::max(own.begin, each->groups.begin); group < end; ++group) {
            const Range picks = each->picks_of(group);
            for (int64_t slot = 0; slot < picks.size(); ++slot) {
                // A token has one row for all of its experts, or one for each.
                const int64_t pick = sorted[picks.begin + slot];
                weights.matmul->quantize(element<float>(input, pick % used % input->ne[1], pick / used), weights.width,
                                         slot, quantized + group * group_bytes);
            }
        }
    }

    const int64_t parts = std::min(weights.panels, divide_up(kTasksPerThread * params.nth, count));
    run_tasks(params, count * parts, [&](int64_t task) {
        const Busy& each = busy[task / parts];
        const Range panels = share(weights.panels, task % parts, parts);
        const int64_t step = weights.chunk_panels(each.groups.size());
        for (int64_t first = panels.begin; first < panels.end; first += step) {
            const Range chunk{first, std::min(panels.end, first + step)};
            for (int64_t group = each.groups.begin; group < each.groups.end; ++group) {
                const Range picks = each.picks_of(group);
                Product product = weights.product(chunk, each.expert, group - each.groups.begin, each.groups.size());
                product.group = quantized + group * group_bytes;
                product.tokens = picks.size();
                for (int64_t slot = 0; slot < picks.size(); ++slot) {
                    product.out[slot] = float_row(node, sorted[picks.begin + slot]) + weights.rows_of(chunk).begin;
                }
                weights.matmul->multiply(product);
            }
        }
    });
}

}  // namespace ollama_native::kernels
