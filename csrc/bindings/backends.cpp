#include "backends.h"

#include <map>
#include <mutex>

#include "bindings.h"
#include "ggml-cpp.h"
#include "guard.h"
#include "llama.h"

namespace ollama_native {
namespace {

const kernels::Functions* g_cpu = nullptr;
thread_local bool t_for_cpu_alone = false;

struct Device {
    std::string name, description, backend, bus_id, fault;
    bool is_gpu, is_integrated;
    size_t free_bytes, total_bytes;
};

bool is_gpu(ggml_backend_dev_t device) {
    const auto type = ggml_backend_dev_type(device);
    return type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
}

// Scales one number. What has failed is not freed, since that could fail too, in a destructor.
void compute_something(ggml_backend_dev_t device) {
    const ggml_context_ptr context(ggml_init({1 << 20, nullptr, true}));
    ggml_cgraph* graph = ggml_new_graph(context.get());
    ggml_build_forward_expand(graph, ggml_scale(context.get(), ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1), 2));
    if (ggml_backend_t backend = ggml_backend_dev_init(device, nullptr)) {
        if (ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context.get(), backend)) {
            ggml_backend_graph_compute(backend, graph);
            ggml_backend_buffer_free(buffer);
        }
        ggml_backend_free(backend);
    }
}

// CUDA and ROCm list every card, even one that they were not compiled for, and fail at its first kernel. Any other
// failure, such as that of a card that is full, may pass and is no verdict.
std::string fault_of(ggml_backend_dev_t device, const std::string& backend) {
    static std::mutex mutex;
    static std::map<ggml_backend_dev_t, std::string> known;
    std::lock_guard lock(mutex);
    const auto [entry, is_new] = known.try_emplace(device);
    if (is_new && (backend == "CUDA" || backend == "ROCm")) {
        Guard guard;
        try {
            compute_something(device);
        } catch (const std::runtime_error&) {
            for (const char* words : {"no kernel image", "invalid device function", "unsupported toolchain"}) {
                if (logged_error().find(words) != std::string::npos) {
                    entry->second = logged_error();
                }
            }
        }
    }
    return entry->second;
}

std::vector<Device> devices() {
    Guard guard;
    std::vector<Device> all;
    for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
        const ggml_backend_dev_t device = ggml_backend_dev_get(i);
        ggml_backend_dev_props props{};
        ggml_backend_dev_get_props(device, &props);
        const std::string backend = ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
        all.push_back({props.name, props.description, backend, props.device_id ? props.device_id : "",
                       fault_of(device, backend), is_gpu(device), props.type == GGML_BACKEND_DEVICE_TYPE_IGPU,
                       props.memory_free, props.memory_total});
    }
    return all;
}

struct Backend {
    std::string name;
    size_t devices;
    std::string complaint;
    std::map<std::string, std::string> features;
};

Backend load_backend(const std::filesystem::path& path) {
    Guard guard;
    const ggml_backend_reg_t loaded = ggml_backend_load(path.u8string().c_str());
    if (!loaded) {
        throw_logged("it found no driver, or none that it can use");
    }
    Backend backend{ggml_backend_reg_name(loaded), ggml_backend_reg_dev_count(loaded), logged_error(), {}};
    if (void* features = ggml_backend_reg_get_proc_address(loaded, "ggml_backend_get_features")) {
        for (auto* each = reinterpret_cast<ggml_backend_get_features_t>(features)(loaded); each->name; ++each) {
            backend.features[each->name] = each->value;
        }
    }
    if (void* functions = ggml_backend_reg_get_proc_address(loaded, "ollama_native_cpu_functions");
        functions && !g_cpu) {
        g_cpu = static_cast<const kernels::Functions*>(functions);
        // Not earlier: with no back end registered, this would load whatever lies in the current folder.
        llama_backend_init();
    }
    return backend;
}

}  // namespace

const kernels::Functions& cpu() {
    if (!g_cpu) {
        throw std::runtime_error("no CPU back end is loaded; import `core` from ollama_native.native");
    }
    return *g_cpu;
}

ggml_backend_dev_t gpu_named(const std::string& name) {
    const ggml_backend_dev_t device = ggml_backend_dev_by_name(name.c_str());
    if (!device || !is_gpu(device)) {
        throw std::invalid_argument("there is no GPU called " + name);
    }
    return device;
}

GraphsFor::GraphsFor(bool cpu_alone) { t_for_cpu_alone = cpu_alone; }

GraphsFor::~GraphsFor() { t_for_cpu_alone = false; }

void bind_backends(py::module_& module) {
    py::class_<Backend>(module, "Backend", "A library that computes on one kind of device.")
        .def_readonly("name", &Backend::name)
        .def_readonly("devices", &Backend::devices, "How many it found.")
        .def_readonly("complaint", &Backend::complaint, "The first error that it logged as it looked for them.")
        .def_readonly("features", &Backend::features, "What it was compiled with.");
    module.def("load_backend", load_backend, "path"_a, "Nothing else may use the module meanwhile.");

    py::class_<Device>(module, "Device", "Something that ggml can compute on.")
        .def_readonly("name", &Device::name)
        .def_readonly("description", &Device::description)
        .def_readonly("backend", &Device::backend)
        .def_readonly("bus_id", &Device::bus_id, "The same under each back end that drives it. Empty if unknown.")
        .def_readonly("fault", &Device::fault, "The driver's words, if this build has no code that it can run there.")
        .def_readonly("is_gpu", &Device::is_gpu)
        .def_readonly("is_integrated", &Device::is_integrated, "Whether it is a GPU that uses the CPU's memory.")
        .def_readonly("free_bytes", &Device::free_bytes)
        .def_readonly("total_bytes", &Device::total_bytes);
    module.def("devices", devices, WithoutGil(), "Those of all back ends, with the memory that is free now.");
}

}  // namespace ollama_native

// The patched upstream calls these two; patches/ says why.

bool ollama_native_attends_to_one_list() { return ollama_native::t_for_cpu_alone && ollama_native::cpu().active(); }

ggml_backend_buffer_t ollama_native_allocate_encoder(ggml_context* context, ggml_backend_buffer_type_t type) {
    return ollama_native::cpu().allocate_encoder(context, type);
}
