#include "ggml_buffer.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "ggml_attention.h"
#include "ggml_experts.h"
#include "ggml_fusion.h"
#include "ggml_products.h"
#include "traits.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace ollama_native::kernels {
namespace {

// Computes nodes on one kernel set. A packed weight's `extra` points to the one that it was packed for.
class Runner : public ggml::cpu::tensor_traits {
  public:
    explicit Runner(const KernelSet* set) : set_(set) {}

    const KernelSet* set() const { return set_; }

    bool work_size(int threads, const ggml_tensor* node, size_t& size) override {
        if (declines(node)) {
            return false;
        }
        size = node->op == GGML_OP_FLASH_ATTN_EXT ? attention_scratch(*set_, node, threads)
               : node->op == GGML_OP_MUL_MAT      ? products_scratch(*set_, node, threads)
               : node->op == GGML_OP_MUL_MAT_ID   ? experts_scratch(*set_, node, threads)
                                                  : 0;
        return true;
    }

    bool compute_forward(ggml_compute_params* params, ggml_tensor* node) override {
        if (declines(node)) {
            return false;
        }
        if (node->op == GGML_OP_FLASH_ATTN_EXT) {
            attention(*set_, *params, node);
        } else if (node->op == GGML_OP_MUL_MAT_ID) {
            run_experts(*set_, *params, node);
        } else {
            // A MUL_MAT never gets here, as run_fused sees each node first.
            GGML_ASSERT(node->op == GGML_OP_GET_ROWS);
            get_rows(*set_, *params, node);
        }
        return true;
    }

  private:
    bool declines(const ggml_tensor* node) const {
        return node->op == GGML_OP_FLASH_ATTN_EXT && !(set_ && can_attend(*set_, node));
    }

    const KernelSet* set_;
};

Runner* runner(const KernelSet* set) {
    // Never destroyed: a model may still be computing on another thread while the process exits.
    static auto* const runners = [] {
        auto* all = new std::map<const KernelSet*, Runner>{{nullptr, Runner(nullptr)}};
        for (const KernelSet* const* each = supported(); *each; ++each) {
            all->emplace(*each, Runner(*each));
        }
        return all;
    }();
    return &runners->at(set);
}

bool is_ours(const ggml_tensor* tensor) {
    return tensor && tensor->buffer && tensor->buffer->buft == ollama_native_buffer_type();
}

class BufferType : public ggml::cpu::extra_buffer_type {
  public:
    // The loader asks this with a sample node to place each weight, and the scheduler for each node that reads one.
    bool supports_op(ggml_backend_dev_t, const ggml_tensor* node) override {
        const ggml_tensor *weights = node->src[0], *input = node->src[1];
        if (!active() || !is_ours(weights) || !input || !matmul_for(*active(), weights) || weights->ne[3] != 1) {
            return false;
        }
        if (input->buffer && !ggml_backend_buft_is_host(input->buffer->buft)) {
            return false;
        }
        if (!ggml_is_quantized(weights->type) && weights->ne[1] < kFewestHalfRows) {
            return false;
        }
        // The loader declares some tables of biases as products, though they are padded or sliced.
        const std::string_view name = weights->name;
        if (name.find("_bias.weight") != name.npos) {
            return false;
        }
        if (node->op == GGML_OP_GET_ROWS) {
            // Many models use their token table as the output matrix too. Taking both uses keeps one copy of it.
            // Other tables are left alone, because some are also sliced.
            return ggml_is_matrix(weights) && ggml_is_vector(input) &&
                   (name == "token_embd.weight" || name == "output.weight");
        }
        const bool multiplies =
            node->op == GGML_OP_MUL_MAT_ID || (node->op == GGML_OP_MUL_MAT && ggml_is_matrix(weights));
        return multiplies && has_float_rows(input);
    }

    ggml::cpu::tensor_traits* get_tensor_traits(const ggml_tensor* node) override {
        if (node->op == GGML_OP_FLASH_ATTN_EXT) {
            return runner(set_for(node));
        }
        const bool reads_weights =
            node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID || node->op == GGML_OP_GET_ROWS;
        return reads_weights && is_ours(node->src[0]) ? static_cast<Runner*>(node->src[0]->extra) : nullptr;
    }
};

ggml_status init_tensor(ggml_backend_buffer_t, ggml_tensor* tensor) {
    GGML_ASSERT(!tensor->view_src && "packed weights cannot be sliced; set OLLAMA_NATIVE_KERNELS=off");
    pin(tensor, active());
    return GGML_STATUS_SUCCESS;
}

void set_tensor(ggml_backend_buffer_t, ggml_tensor* tensor, const void* data, size_t offset, size_t size) {
    GGML_ASSERT(offset == 0 && size == ggml_nbytes(tensor));
    pack_weights(*packed_for(tensor), tensor, static_cast<const uint8_t*>(data));
}

void get_tensor(ggml_backend_buffer_t, const ggml_tensor*, void*, size_t, size_t) {
    GGML_ABORT("packed weights cannot be read back; set OLLAMA_NATIVE_KERNELS=off");
}

// Room for whichever set the tensor is then packed for.
size_t packed_bytes(ggml_backend_buffer_type_t, const ggml_tensor* tensor) {
    size_t most = ggml_nbytes(tensor);
    for (const KernelSet* const* set = supported(); *set; ++set) {
        if (matmul_for(**set, tensor)) {
            const Weights weights(**set, tensor);
            most = std::max<size_t>(most, tensor->ne[2] * weights.panels * weights.panel_bytes);
        }
    }
    return most;
}

// Decoding reads every weight for each token, and with small pages a good part of that time goes to page walks.
void ask_for_huge_pages([[maybe_unused]] void* base, [[maybe_unused]] size_t size) {
#ifdef __linux__
    constexpr uintptr_t kHugePage = 2 << 20;
    const uintptr_t begin = GGML_PAD(reinterpret_cast<uintptr_t>(base), kHugePage);
    const uintptr_t end = (reinterpret_cast<uintptr_t>(base) + size) / kHugePage * kHugePage;
    if (begin < end) {
        madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
    }
#endif
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    if (buffer) {
        ask_for_huge_pages(ggml_backend_buffer_get_base(buffer), size);
        buffer->buft = type;
        buffer->iface.init_tensor = init_tensor;
        buffer->iface.set_tensor = set_tensor;
        buffer->iface.get_tensor = get_tensor;
        buffer->iface.cpy_tensor = nullptr;
    }
    return buffer;
}

}  // namespace

void pin(ggml_tensor* tensor, const KernelSet* set) { tensor->extra = runner(set); }

const KernelSet* set_for(const ggml_tensor* node) {
    return node->extra ? static_cast<Runner*>(node->extra)->set() : active();
}

const KernelSet* packed_for(const ggml_tensor* weights) {
    return is_ours(weights) && weights->extra ? static_cast<Runner*>(weights->extra)->set() : nullptr;
}

}  // namespace ollama_native::kernels

ggml_backend_buffer_type_t ollama_native_buffer_type() {
    using namespace ollama_native::kernels;
    static ggml_backend_buffer_type type = [] {
        ggml_backend_buffer_type made{};
        made.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_OLLAMA_NATIVE"; };
        made.iface.alloc_buffer = alloc_buffer;
        made.iface.get_alignment = [](ggml_backend_buffer_type_t) -> size_t { return 64; };
        made.iface.get_alloc_size = packed_bytes;
        made.device = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
        made.context = static_cast<ggml::cpu::extra_buffer_type*>(new BufferType());
        return made;
    }();
    return &type;
}

void ollama_native_order_graph(ggml_cgraph* graph) { ollama_native::kernels::gather_products(graph); }

int ollama_native_run_nodes(const ggml_compute_params* params, const ggml_cgraph* graph, int index) {
    return ollama_native::kernels::run_fused(*params, graph, index);
}
