#include "ggml_floats.h"

#include "ggml-backend.h"
#include "ggml-impl.h"

namespace ollama_native::kernels {
namespace {

// A router has a row for each expert. On larger matrices, upstream's blocking pays.
constexpr int64_t kMostRows = 1024;
constexpr int64_t kRowsOfTask = 12;

}  // namespace

bool is_float_product(const KernelSet& set, const ggml_tensor* node) {
    const ggml_tensor *weights = node->src[0], *input = node->src[1];
    const bool floats =
        weights->type == GGML_TYPE_F32 || weights->type == GGML_TYPE_F16 || weights->type == GGML_TYPE_BF16;
    // Upstream has a fast transform for these.
    const bool hadamard = ggml_get_op_params_i32(node, 1) == GGML_HINT_SRC0_IS_HADAMARD;
    return floats && !hadamard && weights->op == GGML_OP_NONE && weights->buffer &&
           ggml_backend_buffer_is_host(weights->buffer) && ggml_is_matrix(weights) && weights->ne[1] <= kMostRows &&
           weights->ne[0] % set.lanes == 0 && has_float_rows(input);
}

void run_float_product(const KernelSet& set, const ggml_compute_params& params, const ggml_tensor* node) {
    const ggml_tensor *weights = node->src[0], *input = node->src[1];
    const int64_t tokens = ggml_nrows(input), groups = divide_up(tokens, kFloatTokens);
    const int64_t parts = divide_up(weights->ne[1], kRowsOfTask);
    const Range own = share(groups * parts, params.ith, params.nth);
    for (int64_t task = own.begin; task < own.end; ++task) {
        const Range rows = share(weights->ne[1], task % parts, parts), group = share(tokens, task / parts, groups);
        FloatProduct product{};
        product.type = weights->type == GGML_TYPE_F32   ? FloatType::f32
                       : weights->type == GGML_TYPE_F16 ? FloatType::f16
                                                        : FloatType::bf16;
        product.weights = element<uint8_t>(weights, rows.begin);
        product.row_bytes = weights->nb[1];
        product.rows = rows.size();
        product.width = weights->ne[0];
        product.tokens = group.size();
        for (int64_t slot = 0; slot < group.size(); ++slot) {
            product.input[slot] = float_row(input, group.begin + slot);
            product.out[slot] = float_row(node, group.begin + slot) + rows.begin;
        }
        set.multiply_floats(product);
    }
}

}  // namespace ollama_native::kernels
