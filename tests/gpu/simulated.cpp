// A ggml back end whose GPUs are made up. simulated.py describes them, compiles this, and reads its accounts.
//
// To llama.cpp they are real: their memory is not the host's, runs out, and is shared with other processes, and graphs
// are split at their borders. The arithmetic is done by the CPU back end, on one thread.
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

namespace {

// From this many tokens on, CUDA and Vulkan copy weights that lie in host memory and do the work themselves.
constexpr int64_t kOffloadedTokens = 32;

// What one process has done with one GPU. It lies in a file, `<GPU>.<process id>`, for the others to read.
struct Account {
    std::atomic<uint64_t> held_bytes, graphs, products, refusals;
};

struct Gpu {
    std::string name;
    uint64_t total_bytes, free_bytes, real_bytes;
    bool is_integrated, has_flash_attention, has_row_lists;
    Account* account;
    ggml_backend_device device;
    ggml_backend_buffer_type buffer_type;
};

std::deque<Gpu>& gpus() {
    static auto* const all = new std::deque<Gpu>;  // Never destroyed, as a model may outlive the statics.
    return *all;
}

Gpu& gpu_of(ggml_backend_dev_t device) { return *static_cast<Gpu*>(device->context); }

std::filesystem::path accounts() { return std::getenv("SIMULATED_GPU_ACCOUNTS"); }

Account* open_account(const std::string& name) {
    const auto path = accounts() / (name + "." + std::to_string(getpid()));
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC, 0600);
    GGML_ASSERT(file >= 0 && ftruncate(file, sizeof(Account)) == 0);
    void* mapped = mmap(nullptr, sizeof(Account), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    GGML_ASSERT(mapped != MAP_FAILED);
    close(file);
    return static_cast<Account*>(mapped);
}

// A driver takes back the memory of a process that has ended.
uint64_t held_by_all(const Gpu& gpu) {
    uint64_t sum = 0;
    for (const auto& entry : std::filesystem::directory_iterator(accounts())) {
        const auto& path = entry.path();
        if (path.stem() == gpu.name && kill(std::stoi(path.extension().string().substr(1)), 0) == 0) {
            uint64_t bytes = 0;
            std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&bytes), sizeof(bytes));
            sum += bytes;
        }
    }
    return sum;
}

void (*free_on_cpu)(ggml_backend_buffer_t);

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    Gpu& gpu = gpu_of(type->device);
    if (held_by_all(gpu) + size > gpu.real_bytes) {
        ++gpu.account->refusals;
        GGML_LOG_ERROR("%s: allocating %zu bytes on %s failed: out of memory\n", __func__, size, gpu.name.c_str());
        return nullptr;
    }
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    if (buffer) {
        gpu.account->held_bytes += size;
        buffer->buft = type;
        free_on_cpu = buffer->iface.free_buffer;
        buffer->iface.free_buffer = [](ggml_backend_buffer_t freed) {
            gpu_of(freed->buft->device).account->held_bytes -= freed->size;
            free_on_cpu(freed);
        };
    }
    return buffer;
}

ggml_status compute(ggml_backend_t backend, ggml_cgraph* graph) {
    Gpu& gpu = gpu_of(backend->device);
    if (const char* broken = std::getenv("SIMULATED_GPU_ERROR"); broken && &gpu == &gpus().front()) {
        GGML_LOG_ERROR("CUDA error: %s\n", broken);
        GGML_ABORT("CUDA error");
    }
    ++gpu.account->graphs;
    for (int index = 0; index < graph->n_nodes; ++index) {
        const ggml_tensor* node = graph->nodes[index];
        if (ggml_op_is_empty(node->op) || !(node->flags & GGML_TENSOR_FLAG_COMPUTE)) {
            continue;
        }
        gpu.account->products += node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
        for (const ggml_tensor* source : node->src) {
            if (source && source->buffer && source->buffer->buft != &gpu.buffer_type) {
                GGML_ABORT("%s cannot reach %s, which %s reads", gpu.name.c_str(), source->name, node->name);
            }
        }
    }
    return ggml_backend_graph_compute(static_cast<ggml_backend_t>(backend->context), graph);
}

ggml_backend_dev_t cpu() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

ggml_backend_t start(ggml_backend_dev_t device, const char*) {
    ggml_backend_t on_cpu = ggml_backend_dev_init(cpu(), nullptr);
    void* set_threads =
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu()), "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(on_cpu, 1);
    static ggml_guid guid = {'s', 'i', 'm', 'u', 'l', 'a', 't', 'e', 'd'};
    auto* backend = new ggml_backend{&guid, {}, device, on_cpu};
    backend->iface.get_name = [](ggml_backend_t self) { return gpu_of(self->device).name.c_str(); };
    backend->iface.graph_compute = compute;
    backend->iface.free = [](ggml_backend_t self) {
        ggml_backend_free(static_cast<ggml_backend_t>(self->context));
        delete self;
    };
    return backend;
}

bool supports(ggml_backend_dev_t device, const ggml_tensor* node) {
    const Gpu& gpu = gpu_of(device);
    if (node->op == GGML_OP_FLASH_ATTN_EXT && !(gpu.has_flash_attention && (gpu.has_row_lists || !node->src[5]))) {
        return false;
    }
    return ggml_backend_dev_supports_op(cpu(), node);
}

bool offloads(ggml_backend_dev_t, const ggml_tensor* node) {
    const bool by_matrix = node->op == GGML_OP_MUL_MAT_ID || node->op == GGML_OP_ROPE;
    return node->op != GGML_OP_GET_ROWS && (by_matrix ? node->ne[2] : ggml_nrows(node)) >= kOffloadedTokens;
}

void describe(ggml_backend_dev_t device, ggml_backend_dev_props* props) {
    const Gpu& gpu = gpu_of(device);
    *props = {};
    props->name = gpu.name.c_str();
    props->description = "simulated GPU";
    props->memory_free = gpu.free_bytes - std::min(gpu.free_bytes, held_by_all(gpu));
    props->memory_total = gpu.total_bytes;
    props->type = gpu.is_integrated ? GGML_BACKEND_DEVICE_TYPE_IGPU : GGML_BACKEND_DEVICE_TYPE_GPU;
    props->caps.mmap_support = true;
}

void connect(Gpu& gpu, ggml_backend_reg_t registry) {
    gpu.account = open_account(gpu.name);
    gpu.buffer_type = {{}, &gpu.device, nullptr};
    ggml_backend_buffer_type_i& memory = gpu.buffer_type.iface;
    memory.get_name = [](ggml_backend_buffer_type_t type) { return gpu_of(type->device).name.c_str(); };
    memory.alloc_buffer = allocate;
    memory.get_alignment = [](ggml_backend_buffer_type_t) -> size_t { return 64; };

    gpu.device = {{}, registry, &gpu};
    ggml_backend_device_i& device = gpu.device.iface;
    device.get_name = [](ggml_backend_dev_t self) { return gpu_of(self).name.c_str(); };
    device.get_description = [](ggml_backend_dev_t) { return "simulated GPU"; };
    device.get_memory = [](ggml_backend_dev_t self, size_t* free, size_t* total) {
        ggml_backend_dev_props props;
        describe(self, &props);
        *free = props.memory_free;
        *total = props.memory_total;
    };
    device.get_type = [](ggml_backend_dev_t self) {
        return gpu_of(self).is_integrated ? GGML_BACKEND_DEVICE_TYPE_IGPU : GGML_BACKEND_DEVICE_TYPE_GPU;
    };
    device.get_props = describe;
    device.init_backend = start;
    device.get_buffer_type = [](ggml_backend_dev_t self) { return &gpu_of(self).buffer_type; };
    device.supports_op = supports;
    device.supports_buft = [](ggml_backend_dev_t self, ggml_backend_buffer_type_t type) {
        return type == &gpu_of(self).buffer_type;
    };
    device.offload_op = offloads;
}

}  // namespace

extern "C" ggml_backend_reg_t ggml_backend_init() {
    static ggml_backend_reg registry{GGML_BACKEND_API_VERSION, {}, nullptr};
    registry.iface.get_name = [](ggml_backend_reg_t) {
        const char* name = std::getenv("SIMULATED_GPU_BACKEND");
        return name ? name : "Simulated";
    };
    registry.iface.get_device_count = [](ggml_backend_reg_t) { return gpus().size(); };
    registry.iface.get_device = [](ggml_backend_reg_t, size_t index) { return &gpus()[index].device; };
    std::istringstream words(std::getenv("SIMULATED_GPUS"));
    for (Gpu gpu{}; words >> gpu.name >> gpu.total_bytes >> gpu.free_bytes >> gpu.real_bytes >> gpu.is_integrated >>
                    gpu.has_flash_attention >> gpu.has_row_lists;) {
        connect(gpus().emplace_back(gpu), &registry);
    }
    return &registry;
}
