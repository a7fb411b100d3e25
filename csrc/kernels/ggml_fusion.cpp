#include "ggml_fusion.h"

#include <algorithm>
#include <cstring>

#include "ggml-impl.h"
#include "ggml_buffer.h"
#include "ggml_floats.h"
#include "ggml_products.h"
#include "ggml_rotation.h"

namespace ollama_native::kernels {
namespace {

// How far apart the products of one input may be, in nodes, to be brought together.
constexpr int kReach = 24;

bool is_our_product(const ggml_tensor* node) { return node->op == GGML_OP_MUL_MAT && packed_for(node->src[0]); }

// The other operand, if `node` applies `op` to `operand` and keeps its shape.
const ggml_tensor* partner(const ggml_tensor* node, ggml_op op, const ggml_tensor* operand) {
    if (!node || node->op != op || !ggml_are_same_shape(node, operand) || !has_float_rows(node)) {
        return nullptr;
    }
    const ggml_tensor* other = node->src[0] == operand   ? node->src[1]
                               : node->src[1] == operand ? node->src[0]
                                                         : nullptr;
    return other && other != operand && has_float_rows(other) ? other : nullptr;
}

// In a graph that is split between devices, a result that was copied from a GPU has no operation either.
bool is_weight(const ggml_tensor* tensor) {
    return tensor->op == GGML_OP_NONE && !(tensor->flags & GGML_TENSOR_FLAG_INPUT) && tensor->buffer &&
           ggml_backend_buffer_get_usage(tensor->buffer) != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
}

// The same, where the other operand is a row of the model's weights. No result can ever take its memory.
const float* weight_row(const ggml_tensor* node, ggml_op op, const ggml_tensor* operand) {
    const ggml_tensor* row = partner(node, op, operand);
    const bool fits = row && is_weight(row) && ggml_is_vector(row) && row->ne[0] == operand->ne[0];
    return fits ? static_cast<const float*>(row->data) : nullptr;
}

// Reads a graph from one node on. `last()` is the node that was taken most recently.
class Cursor {
  public:
    Cursor(const ggml_cgraph* graph, int index) : graph_(graph), index_(index) {}

    int index() const { return index_; }
    ggml_tensor* last() const { return graph_->nodes[index_]; }
    void take() { ++index_; }

    ggml_tensor* next() const {
        ggml_tensor* node = index_ + 1 < graph_->n_nodes ? graph_->nodes[index_ + 1] : nullptr;
        return node && (node->flags & GGML_TENSOR_FLAG_COMPUTE) ? node : nullptr;
    }

    // Whether so many nodes read the last one, and nothing else does: then it need never be stored.
    bool has_readers(int count) const { return ggml_node_has_n_uses(graph_, index_, count); }

    // Takes the next node if it is the only reader of the last, and applies a row of weights to it.
    const float* take_weight_row(ggml_op op) {
        const float* row = weight_row(next(), op, last());
        if (!row || !has_readers(1)) {
            return nullptr;
        }
        take();
        return row;
    }

  private:
    const ggml_cgraph* graph_;
    int index_;
};

std::optional<Norm> take_norm(Cursor& cursor) {
    const ggml_tensor* node = cursor.last();
    if (!has_float_rows(node->src[0]) || node->ne[0] % kBlockWidth != 0) {
        return std::nullopt;
    }
    const float* weight = cursor.take_weight_row(GGML_OP_MUL);
    if (!weight) {
        return std::nullopt;
    }
    return Norm{node->op == GGML_OP_NORM, ggml_get_op_params_f32(node, 0), weight, cursor.take_weight_row(GGML_OP_ADD)};
}

// Joins two branches under the node that gates one by the other.
void take_gate(Cursor& cursor, Products& products, const Cursor& first) {
    ggml_tensor* node = cursor.next();
    if (!node || node->op != GGML_OP_GLU || !has_float_rows(node) || !first.has_readers(1) || !cursor.has_readers(1)) {
        return;
    }
    const ggml_glu_op op = ggml_get_glu_op(node);
    const ggml_tensor *one = first.last(), *other = cursor.last();
    const bool swapped = node->src[0] == other && node->src[1] == one;
    if ((op == GGML_GLU_OP_SWIGLU || op == GGML_GLU_OP_GEGLU) &&
        (swapped || (node->src[0] == one && node->src[1] == other))) {
        if (swapped) {
            std::swap(products.branches[0], products.branches[1]);
        }
        products.gated = true;
        products.branches[0].activation = op == GGML_GLU_OP_SWIGLU ? Activation::silu : Activation::gelu;
        products.branches[0].out = node;
        cursor.take();
    }
}

// An activation or a residual, after a product that stands alone.
void take_ending(Cursor& cursor, Branch& branch) {
    ggml_tensor* node = cursor.next();
    if (!node || !cursor.has_readers(1)) {
        return;
    }
    const ggml_tensor* other = partner(node, GGML_OP_ADD, cursor.last());
    if (other && ggml_are_same_shape(other, node)) {
        branch.residual = other;
    } else if (node->op == GGML_OP_UNARY && ggml_get_unary_op(node) == GGML_UNARY_OP_GELU &&
               node->src[0] == cursor.last()) {
        branch.activation = Activation::gelu;
    } else {
        return;
    }
    branch.out = node;
    cursor.take();
}

// The cursor's last node is one of our products.
Products take_products(Cursor& cursor) {
    const KernelSet* set = packed_for(cursor.last()->src[0]);
    const auto layout = [&](const ggml_tensor* node) { return matmul_for(*set, node->src[0])->quantize; };
    const ggml_tensor* first = cursor.last();
    Products products{};
    products.input = first->src[1];
    Cursor first_result = cursor;
    while (true) {
        Branch& branch = products.branches[products.count++];
        branch.weights = cursor.last()->src[0];
        branch.bias = cursor.take_weight_row(GGML_OP_ADD);
        branch.out = cursor.last();
        if (products.count == 1) {
            first_result = cursor;
        }
        const ggml_tensor* node = cursor.next();
        if (products.count == kMostBranches || !node || !is_our_product(node) || node->src[1] != products.input ||
            packed_for(node->src[0]) != set || layout(node) != layout(first)) {
            break;
        }
        cursor.take();
    }
    if (products.count == 1) {
        take_ending(cursor, products.branches[0]);
    } else if (products.count == 2) {
        take_gate(cursor, products, first_result);
    }
    return products;
}

// `spare` is the norm's first node, whose memory is either the input's own or apart from it.
void run_norm(const ggml_compute_params& params, const Norm& norm, const ggml_tensor* spare, ggml_tensor* out) {
    const ggml_tensor* input = spare->src[0];
    // The allocator may have placed a later node across the input's rows.
    const bool direct = !overlap(out, input) || (out->data == input->data && ggml_are_same_stride(out, input));
    const Range own = share(ggml_nrows(out), params.ith, params.nth);
    for (int64_t row = own.begin; row < own.end; ++row) {
        active()->normalize(norm, float_row(input, row), out->ne[0], float_row(direct ? out : spare, row));
    }
    if (!direct) {
        ggml_barrier(params.threadpool);
        for (int64_t row = own.begin; row < own.end; ++row) {
            std::memmove(float_row(out, row), float_row(spare, row), out->ne[0] * sizeof(float));
        }
    }
}

int run_from_norm(const ggml_compute_params& params, Cursor cursor) {
    const int start = cursor.index();
    const ggml_tensor* first = cursor.last();
    const std::optional<Norm> norm = take_norm(cursor);
    if (!norm) {
        return 0;
    }
    if (const ggml_tensor* node = cursor.next(); node && is_our_product(node) && node->src[1] == cursor.last()) {
        Cursor end = cursor;
        end.take();
        Products products = take_products(end);
        if (cursor.has_readers(products.count)) {
            products.input = first->src[0];
            products.norm = norm;
            run_products(*packed_for(node->src[0]), params, products);
            return end.index() - start + 1;
        }
    }
    run_norm(params, *norm, first, cursor.last());
    return cursor.index() - start + 1;
}

}  // namespace

int run_fused(const ggml_compute_params& params, const ggml_cgraph* graph, int index) {
    Cursor cursor(graph, index);
    const ggml_tensor* node = cursor.last();
    if (is_our_product(node) && !ggml_is_empty(node)) {
        run_products(*packed_for(node->src[0]), params, take_products(cursor));
        return cursor.index() - index + 1;
    }
    if ((node->op == GGML_OP_RMS_NORM || node->op == GGML_OP_NORM) && active() && !ggml_is_empty(node)) {
        return run_from_norm(params, cursor);
    }
    if (node->op == GGML_OP_MUL_MAT && set_for(node) && is_float_product(*set_for(node), node)) {
        run_float_product(*set_for(node), params, node);
        return 1;
    }
    if (node->op == GGML_OP_ROPE && set_for(node)) {
        return run_rotations(*set_for(node), params, graph, index);
    }
    return 0;
}

void gather_products(ggml_cgraph* graph) {
    ggml_tensor** const nodes = graph->nodes;
    const auto with_bias = [&](int index) {
        return index + 1 < graph->n_nodes && weight_row(nodes[index + 1], GGML_OP_ADD, nodes[index]) ? 2 : 1;
    };
    for (int index = 0; index < graph->n_nodes; ++index) {
        if (!is_our_product(nodes[index])) {
            continue;
        }
        const ggml_tensor* input = nodes[index]->src[1];
        const int place = index + with_bias(index);
        for (int later = place; later < std::min(graph->n_nodes, place + kReach); ++later) {
            const ggml_tensor* node = nodes[later];
            if (is_our_product(node) && node->src[1] == input) {
                std::rotate(nodes + place, nodes + later, nodes + later + with_bias(later));
                break;
            }
            if (node->view_src && !ggml_op_is_empty(node->op) &&
                node->view_src == (input->view_src ? input->view_src : input)) {
                break;  // it changes the input in place
            }
        }
    }
}

}  // namespace ollama_native::kernels
