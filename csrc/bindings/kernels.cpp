// Single graph nodes on a chosen kernel set, through the same path as a model's, for tests and benchmarks.
#include <algorithm>
#include <cstring>
#include <optional>

#include "backends.h"
#include "bindings.h"
#include "ggml-cpp.h"
#include "guard.h"
#include "kernels/division.h"

namespace ollama_native {
namespace {

using kernels::KernelSet;

const KernelSet* set_named(const std::string& name) {
    for (const KernelSet* const* set = cpu().supported(); *set; ++set) {
        if (name == (*set)->name) {
            return *set;
        }
    }
    if (name != "off") {
        throw std::invalid_argument("this CPU has no kernel set called " + name);
    }
    return nullptr;
}

std::vector<std::string> supported_names() {
    std::vector<std::string> names;
    for (const KernelSet* const* set = cpu().supported(); *set; ++set) {
        names.emplace_back((*set)->name);
    }
    return names;
}

ggml_type type_named(const std::string& name) {
    for (int index = 0; index < GGML_TYPE_COUNT; ++index) {
        const auto type = static_cast<ggml_type>(index);
        if (ggml_blck_size(type) > 0 && name == ggml_type_name(type)) {
            return type;
        }
    }
    throw std::invalid_argument("ggml has no type called " + name);
}

void require(bool condition, const char* message) {
    if (!condition) {
        throw std::invalid_argument(message);
    }
}

void check_sizes(int64_t first, int64_t second, int threads) {
    check_range("a size", first, 1, 1 << 16);
    check_range("a size", second, 1, 1 << 16);
    check_range("threads", threads, 1, GGML_MAX_N_THREADS);
}

std::vector<int64_t> product_tasks(int64_t panels, int64_t groups, int threads) {
    check_sizes(panels, groups, threads);
    const kernels::ProductTasks tasks(panels, groups, threads);
    std::vector<int64_t> sizes;
    for (int64_t task = 0; task < tasks.count(); ++task) {
        sizes.push_back(tasks.panels(task).size() * tasks.groups(task).size());
    }
    return sizes;
}

std::vector<int64_t> attention_tasks(int64_t heads, int64_t rows, int threads) {
    check_sizes(heads, rows, threads);
    const kernels::AttentionTasks tasks(heads, rows, threads);
    std::vector<int64_t> sizes;
    for (int64_t task = 0; task < tasks.count(); ++task) {
        sizes.push_back(tasks.rows(task).size());
    }
    return sizes;
}

class Node {
  public:
    static std::unique_ptr<Node> matmul(const Array<uint8_t>& weights, const std::string& type,
                                        const Array<float>& input, const std::optional<Array<int32_t>>& experts,
                                        const std::string& name, const std::string& set_name, int threads) {
        auto node = std::unique_ptr<Node>(new Node(threads));
        ggml_tensor* w = node->weights(weights, type, set_named(set_name), name);
        ggml_tensor* x = node->tensor(GGML_TYPE_F32, input);
        require(x->ne[0] == w->ne[0], "the input must be as wide as the weights");
        if (!experts) {
            require(ggml_is_matrix(w), "weights of three dimensions need experts");
            node->finish(ggml_mul_mat(node->context_.get(), w, x));
            cpu().pin(node->out_, set_named(set_name));
            return node;
        }
        ggml_tensor* ids = node->indexes(*experts, -1, w->ne[2]);
        require(experts->ndim() == 2 && input.ndim() == 3 && ids->ne[1] == x->ne[2] && ids->ne[0] <= w->ne[2] &&
                    (x->ne[1] == 1 || x->ne[1] == ids->ne[0]),
                "each token needs a list of experts, and one input for all of them or one for each");
        node->finish(ggml_mul_mat_id(node->context_.get(), w, x, ids));
        return node;
    }

    static std::unique_ptr<Node> rows(const Array<uint8_t>& weights, const std::string& type,
                                      const Array<int32_t>& indexes, const std::string& set_name) {
        require(weights.ndim() == 2 && indexes.ndim() == 1, "weights must be a matrix and indexes a list");
        auto node = std::unique_ptr<Node>(new Node(1));
        ggml_tensor* w = node->weights(weights, type, set_named(set_name));
        node->finish(ggml_get_rows(node->context_.get(), w, node->indexes(indexes, 0, w->ne[1])));
        return node;
    }

    static std::unique_ptr<Node> attention(const Array<float>& q, const Array<uint16_t>& k, const Array<uint16_t>& v,
                                           const std::optional<Array<uint16_t>>& mask,
                                           const std::optional<Array<int32_t>>& cells,
                                           const std::optional<Array<float>>& sinks, float scale, float softcap,
                                           const std::string& set_name, int threads) {
        require(q.ndim() == 4 && k.ndim() == 3 && v.ndim() == 3 && k.size() > 0 && k.shape(0) == v.shape(0) &&
                    k.shape(1) == v.shape(1) && k.shape(2) == q.shape(3) && q.shape(2) % k.shape(1) == 0,
                "the shapes of queries, keys and values do not agree");
        require(!cells || (mask && cells->ndim() == 2 && cells->shape(0) == q.shape(0) &&
                           std::all_of(cells->data(), cells->data() + cells->size(),
                                       [&](int32_t cell) { return cell < k.shape(0); })),
                "cells needs a mask, and for each slice a list of indexes into the keys");
        require(!mask || (mask->ndim() == 4 && mask->shape(0) == q.shape(0) && mask->shape(1) == 1 &&
                          mask->shape(2) == q.shape(1) && mask->shape(3) == (cells ? cells->shape(1) : k.shape(0))),
                "the mask's shape does not agree with the others");
        require(!sinks || (sinks->ndim() == 1 && sinks->size() == q.shape(2)), "each head needs one sink");

        auto node = std::unique_ptr<Node>(new Node(threads));
        ggml_context* context = node->context_.get();
        const auto by_head = [&](ggml_tensor* tensor) { return ggml_permute(context, tensor, 0, 2, 1, 3); };
        ggml_tensor* queries = by_head(node->tensor(GGML_TYPE_F32, q));
        ggml_tensor* keys = by_head(node->tensor(GGML_TYPE_F16, k));
        ggml_tensor* values = by_head(node->tensor(GGML_TYPE_F16, v));
        ggml_tensor* bias = mask ? node->tensor(GGML_TYPE_F16, *mask) : nullptr;
        ggml_tensor* out = cells ? ggml_flash_attn_ext_rows(context, queries, keys, values, bias,
                                                            node->tensor(GGML_TYPE_I32, *cells), scale, 0, softcap)
                                 : ggml_flash_attn_ext(context, queries, keys, values, bias, scale, 0, softcap);
        if (sinks) {
            ggml_flash_attn_ext_add_sinks(out, node->tensor(GGML_TYPE_F32, *sinks));
        }
        node->finish(out);
        cpu().pin(out, set_named(set_name));
        return node;
    }

    static std::unique_ptr<Node> rotation(const Array<float>& heads, const Array<int32_t>& positions, int width,
                                          bool by_halves, float base, float yarn_factor,
                                          const std::optional<Array<float>>& divisors, const std::string& set_name,
                                          int threads) {
        require(heads.ndim() == 3 && positions.ndim() == 1 && positions.size() == heads.shape(0),
                "each token needs a position");
        require(width > 0 && width % 2 == 0 && width <= heads.shape(2), "the width must be even and fit a head");
        require(!divisors || (divisors->ndim() == 1 && divisors->size() == width / 2), "each pair needs a divisor");
        require(base > 1 && base < 1e12f && yarn_factor >= 1, "the base must be above 1 and the factor at least 1");
        auto node = std::unique_ptr<Node>(new Node(threads));
        ggml_tensor* out = ggml_rope_ext(node->context_.get(), node->tensor(GGML_TYPE_F32, heads),
                                         node->tensor(GGML_TYPE_I32, positions),
                                         divisors ? node->tensor(GGML_TYPE_F32, *divisors) : nullptr, width,
                                         by_halves ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL, 4096, base,
                                         1 / yarn_factor, yarn_factor > 1, 1, 32, 1);
        node->finish(out);
        cpu().pin(out, set_named(set_name));
        return node;
    }

    // Keeps the GIL, which makes threads take turns.
    void run() {
        if (!polls_) {
            // Polling costs each idle thread milliseconds. It is for a benchmark, which runs a node more than once.
            ggml_threadpool_params params = ggml_threadpool_params_default(threads_);
            params.poll = polls_ = pool_ != nullptr;
            pool_.reset(cpu().new_threads(&params));
        }
        ggml_cplan plan = cpu().plan(graph_, threads_, pool_.get());
        scratch_.resize(plan.work_size);
        plan.work_data = scratch_.data();
        cpu().compute(graph_, &plan);
    }

    Array<float> result() const {
        const std::vector<int64_t> shape{out_->ne[3], out_->ne[2], out_->ne[1], out_->ne[0]};
        return Array<float>(shape, static_cast<const float*>(out_->data));
    }

  private:
    explicit Node(int threads) : context_(ggml_init({1 << 20, nullptr, true})), threads_(threads) {
        check_range("threads", threads, 1, GGML_MAX_N_THREADS);
    }

    // A buffer for each tensor, so that the address sanitizer sees its ends.
    void allocate(ggml_tensor* tensor, ggml_backend_buffer_type_t type) {
        ggml_backend_buffer_t buffer =
            ggml_backend_buft_alloc_buffer(type, ggml_backend_buft_get_alloc_size(type, tensor));
        if (!buffer) {
            throw std::bad_alloc();
        }
        buffers_.emplace_back(buffer);
        ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
    }

    ggml_tensor* tensor(ggml_type type, const py::array& array) {
        require(array.ndim() <= GGML_MAX_DIMS && array.size() > 0, "an array is empty or has too many dimensions");
        std::vector<int64_t> shape(array.shape(), array.shape() + array.ndim());
        std::reverse(shape.begin(), shape.end());
        ggml_tensor* made = ggml_new_tensor(context_.get(), type, shape.size(), shape.data());
        allocate(made, ggml_backend_cpu_buffer_type());
        std::memcpy(made->data, array.data(), array.nbytes());
        return made;
    }

    ggml_tensor* indexes(const Array<int32_t>& array, int64_t lowest, int64_t count) {
        for (py::ssize_t i = 0; i < array.size(); ++i) {
            check_range("an index", array.data()[i], lowest, count - 1);
        }
        return tensor(GGML_TYPE_I32, array);
    }

    // Without a set, they go where upstream would put a model's: rearranged, if it has a kernel that wants that.
    ggml_tensor* weights(const Array<uint8_t>& bytes, const std::string& type_name, const KernelSet* set,
                         const std::string& name = {}) {
        const ggml_type type = type_named(type_name);
        const int dimensions = bytes.ndim();
        require(bytes.size() > 0 && (dimensions == 2 || dimensions == 3) &&
                    bytes.shape(dimensions - 1) % ggml_type_size(type) == 0,
                "weights must be rows of whole blocks");
        const int64_t width = bytes.shape(dimensions - 1) / ggml_type_size(type) * ggml_blck_size(type);
        ggml_tensor* made = ggml_new_tensor_3d(context_.get(), type, width, bytes.shape(dimensions - 2),
                                               dimensions == 3 ? bytes.shape(0) : 1);
        ggml_set_name(made, name.c_str());
        const bool packs = cpu().packs(made);
        require(packs || type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16,
                "we have no kernel for this type and width");
        allocate(made, !packs ? ggml_backend_cpu_buffer_type()
                       : set  ? cpu().buffer_type()
                              : upstream_buffer_type(made));
        if (packs && set) {
            cpu().pin(made, set);
        }
        ggml_backend_tensor_set(made, bytes.data(), 0, ggml_nbytes(made));
        return made;
    }

    ggml_backend_buffer_type_t upstream_buffer_type(ggml_tensor* weights) {
        ggml_context* context = context_.get();
        ggml_tensor* input = ggml_new_tensor_2d(context, GGML_TYPE_F32, weights->ne[0], 512);
        const ggml_backend_dev_t device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
        const auto extra_types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
            ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts"));
        for (auto* type = extra_types(device); *type && ggml_is_matrix(weights); ++type) {
            const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(*type, 0));
            weights->buffer = empty.get();
            const bool takes = ggml_backend_dev_supports_op(device, ggml_mul_mat(context, weights, input));
            weights->buffer = nullptr;
            if (takes && *type != cpu().buffer_type()) {
                return *type;
            }
        }
        return ggml_backend_cpu_buffer_type();
    }

    void finish(ggml_tensor* out) {
        allocate(out_ = out, ggml_backend_cpu_buffer_type());
        // All bits set is a NaN, so an output that is never written shows.
        std::memset(out->data, 0xFF, ggml_nbytes(out));
        graph_ = ggml_new_graph(context_.get());
        ggml_build_forward_expand(graph_, out);
    }

    ggml_context_ptr context_;
    int threads_;
    std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> pool_{nullptr, cpu().free_threads};
    bool polls_ = false;
    std::vector<ggml_backend_buffer_ptr> buffers_;
    std::vector<uint8_t> scratch_;
    ggml_tensor* out_ = nullptr;
    ggml_cgraph* graph_ = nullptr;
};

}  // namespace

void bind_kernels(py::module_& module) {
    module.def("kernel_sets", supported_names, "The sets of our kernels that this CPU can run, fastest first.");
    module.def(
        "active_kernels", [] { return std::string(cpu().active() ? cpu().active()->name : "off"); },
        "The set that models use, or 'off'.");
    module.def("product_tasks", product_tasks, "panels"_a, "groups"_a, "threads"_a,
               "The size of each task of a product, as its panels of rows times its groups of tokens.");
    module.def("attention_tasks", attention_tasks, "heads"_a, "rows"_a, "threads"_a,
               "The rows in each task of an attention, in which so many rows read each head of the cache.");
    py::class_<Node>(module, "Node", "One operation on one of `kernel_sets()`, or on upstream's kernel for 'off'.")
        .def_static("matmul", &Node::matmul, "weights"_a, "type"_a, "input"_a, py::kw_only(), "experts"_a = py::none(),
                    "name"_a = "", "kernels"_a, "threads"_a,
                    "`input` [..., width] times the transpose of `weights`, whose rows are bytes of the ggml `type`. "
                    "With `experts` [token, pick], weights are [expert, row, byte] and the input is "
                    "[token, pick or 1, width].")
        .def_static("rows", &Node::rows, "weights"_a, "type"_a, "indexes"_a, py::kw_only(), "kernels"_a,
                    "Rows of `weights` as floats, as a token table is read.")
        .def_static("attention", &Node::attention, "queries"_a, "keys"_a, "values"_a, py::kw_only(),
                    "mask"_a = py::none(), "cells"_a = py::none(), "sinks"_a = py::none(), "scale"_a, "softcap"_a = 0.0,
                    "kernels"_a, "threads"_a,
                    "Queries are [slice, token, head, width], keys and values [cell, head, width], the mask "
                    "[slice, 1, token, column] and cells [slice, column]. Half floats are passed as their bits.")
        .def_static("rotation", &Node::rotation, "heads"_a, "positions"_a, py::kw_only(), "width"_a, "by_halves"_a,
                    "base"_a = 10000.0, "yarn_factor"_a = 1.0, "divisors"_a = py::none(), "kernels"_a, "threads"_a,
                    "RoPE on the first `width` values of `heads` [token, head, value]. YaRN extends 4,096 positions.")
        .def("run", &Node::run)
        .def("result", &Node::result, "The output of the last `run`, in four dimensions.");
}

}  // namespace ollama_native
