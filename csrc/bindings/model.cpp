#include "model.h"

#include <list>

#include "bindings.h"
#include "guard.h"
#include "llama-ext.h"

namespace ollama_native {
namespace {

struct Device {
    std::string name;
    std::string description;
    bool is_gpu;
    size_t free_bytes, total_bytes;
};

Device describe(ggml_backend_dev_t device) {
    ggml_backend_dev_props props;
    ggml_backend_dev_get_props(device, &props);
    const bool is_gpu = props.type == GGML_BACKEND_DEVICE_TYPE_GPU || props.type == GGML_BACKEND_DEVICE_TYPE_IGPU;
    return {props.name, props.description, is_gpu, props.memory_free, props.memory_total};
}

std::vector<Device> devices() {
    std::vector<Device> all;
    for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
        all.push_back(describe(ggml_backend_dev_get(i)));
    }
    return all;
}

std::vector<Device> devices_of(const Model& model) {
    std::vector<Device> used;
    for (int i = 0; i < llama_model_n_devices(model.get()); ++i) {
        used.push_back(describe(llama_model_get_device(model.get(), i)));
    }
    return used;
}

std::vector<std::string> architectures() {
    std::vector<std::string> names;
    for (const llm_arch architecture : llama_arch_all()) {
        if (architecture != LLM_ARCH_UNKNOWN) {
            names.emplace_back(llama_arch_name(architecture));
        }
    }
    return names;
}

}  // namespace

Model::Model(const std::vector<std::filesystem::path>& paths, int gpu_layers, int main_gpu, bool use_mmap, bool dry_run,
             const std::map<std::string, bool>& flags, const std::vector<std::filesystem::path>& adapters)
    : dry_run_(dry_run) {
    if (paths.empty()) {
        throw std::invalid_argument("a model needs at least one file");
    }
    check_range("main_gpu", main_gpu, -1, INT32_MAX);
    llama_model_params params = llama_model_default_params();
    params.n_gpu_layers = gpu_layers;
    if (main_gpu >= 0 && gpu_layers != 0 && llama_supports_gpu_offload()) {
        params.split_mode = LLAMA_SPLIT_MODE_NONE;
        params.main_gpu = main_gpu;
    }
    params.no_alloc = dry_run;
    params.load_mode = use_mmap && !dry_run ? LLAMA_LOAD_MODE_AUTO : LLAMA_LOAD_MODE_NONE;
    // With a GPU in the list, upstream would keep the weights where it can copy them to it, and not in our layout.
    ggml_backend_dev_t no_devices[] = {nullptr};
    if (gpu_layers == 0) {
        params.devices = no_devices;
    }
    // The list ends with an empty key.
    std::vector<llama_model_kv_override> overrides(flags.size() + 1);
    auto* next = overrides.data();
    for (const auto& [key, value] : flags) {
        check_range("the length of a metadata key", key.size(), 1, sizeof(next->key) - 1);
        key.copy(next->key, key.size());
        next->tag = LLAMA_KV_OVERRIDE_TYPE_BOOL;
        next++->val_bool = value;
    }
    params.kv_overrides = overrides.data();
    std::list<std::string> spellings;
    std::vector<const char*> names;
    for (const auto& path : paths) {
        names.push_back(spellings.emplace_back(path.u8string()).c_str());
    }
    Guard guard;
    model_.reset(llama_model_load_from_splits(names.data(), names.size(), params));
    if (!model_) {
        throw_logged("the model could not be loaded");
    }
    for (size_t i = 0; !dry_run && i < adapters.size(); ++i) {
        adapters_.push_back(llama_adapter_lora_init(model_.get(), adapters[i].u8string().c_str()));
        if (!adapters_.back()) {
            throw_logged("the adapter could not be loaded");
        }
    }
}

void Model::check_tokens(const std::vector<llama_token>& tokens) const {
    const int32_t last = n_vocab() - 1;
    for (const llama_token token : tokens) {
        check_range("a token id", token, 0, last);
    }
}

void bind_model(py::module_& module) {
    py::class_<Device>(module, "Device", "Something that ggml can compute on.")
        .def_readonly("name", &Device::name)
        .def_readonly("description", &Device::description)
        .def_readonly("is_gpu", &Device::is_gpu)
        .def_readonly("free_bytes", &Device::free_bytes)
        .def_readonly("total_bytes", &Device::total_bytes);
    module.def("devices", devices, WithoutGil());
    module.def("architectures", architectures, "The values of `general.architecture` that can be loaded.");

    py::class_<Model, std::shared_ptr<Model>>(module, "Model",
                                              "The weights and vocabulary of a GGUF file, or of its parts in order.")
        .def(py::init([](const std::vector<std::filesystem::path>& paths, int gpu_layers, int main_gpu, bool use_mmap,
                         bool dry_run, const std::map<std::string, bool>& flags,
                         const std::vector<std::filesystem::path>& adapters) {
                 return make_without_gil<Model>(paths, gpu_layers, main_gpu, use_mmap, dry_run, flags, adapters);
             }),
             "paths"_a, py::kw_only(), "gpu_layers"_a = -1, "main_gpu"_a = -1, "use_mmap"_a = true, "dry_run"_a = false,
             "flags"_a = py::dict(), "adapters"_a = py::list(),
             "With `dry_run` no weight is read, and its contexts can only report `memory()`. "
             "`flags` replace boolean metadata. The LoRA `adapters` apply to all its contexts; a dry run ignores them.")
        .def_property_readonly("n_vocab", &Model::n_vocab)
        .def_property_readonly("n_embd", [](const Model& self) { return llama_model_n_embd_out(self.get()); })
        .def_property_readonly("n_ctx_train", [](const Model& self) { return llama_model_n_ctx_train(self.get()); })
        .def_property_readonly("is_recurrent", &Model::is_recurrent)
        .def_property_readonly("has_encoder", [](const Model& self) { return llama_model_has_encoder(self.get()); })
        .def_property_readonly("is_diffusion", [](const Model& self) { return llama_model_is_diffusion(self.get()); })
        .def("gpus", devices_of, WithoutGil(), "The GPUs that it was loaded onto.");
}

}  // namespace ollama_native
