#include "model.h"

#include "bindings.h"
#include "ggml-cpp.h"
#include "guard.h"
#include "llama-ext.h"

// Added by a patch.
llama_model* llama_model_load_from_table(gguf_context* table, std::vector<std::string> paths,
                                         llama_model_params params);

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

// The loader trusts the places, and would read past the end of a mapping.
gguf_context_ptr checked(const Table& table, const std::vector<std::filesystem::path>& paths) {
    check_range("the number of files", paths.size(), 1, UINT16_MAX);
    gguf_context_ptr header(gguf_init_from_buffer(table.header.data(), table.header.size(), {true, nullptr}));
    if (!header) {
        throw_logged("the table's header is not GGUF");
    }
    const int64_t count = gguf_get_n_tensors(header.get());
    check_range("the number of tensors", count, 1, INT32_MAX);
    check_range("the number of places", table.places.size(), count, count);
    std::vector<uint64_t> sizes, offsets;
    for (const auto& path : paths) {
        sizes.push_back(std::filesystem::file_size(path));
    }
    std::vector<uint16_t> files;
    for (int64_t i = 0; i < count; ++i) {
        const auto [file, offset] = table.places[i];
        const std::string tensor = std::string("tensor ") + gguf_get_tensor_name(header.get(), i);
        check_range(("the file of " + tensor).c_str(), file, 0, paths.size() - 1);
        if (offset < 0 || uint64_t(offset) > sizes[file] ||
            gguf_get_tensor_size(header.get(), i) > sizes[file] - offset) {
            throw std::runtime_error(tensor + " does not lie within " + paths[file].u8string());
        }
        if (offset % GGUF_DEFAULT_ALIGNMENT != 0) {
            throw std::runtime_error(tensor + " is not aligned in " + paths[file].u8string());
        }
        files.push_back(file);
        offsets.push_back(offset);
    }
    gguf_set_arr_data(header.get(), "table.files", GGUF_TYPE_UINT16, files.data(), count);
    gguf_set_arr_data(header.get(), "table.offsets", GGUF_TYPE_UINT64, offsets.data(), count);
    return header;
}

}  // namespace

Model::Model(const std::vector<std::filesystem::path>& paths, int gpu_layers, int main_gpu, bool use_mmap, bool dry_run,
             const std::map<std::string, bool>& flags, const std::vector<std::filesystem::path>& adapters,
             const std::optional<Table>& table)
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
    std::vector<std::string> spellings;
    spellings.reserve(paths.size());
    std::vector<const char*> names;
    for (const auto& path : paths) {
        names.push_back(spellings.emplace_back(path.u8string()).c_str());
    }
    Guard guard;
    model_.reset(table ? llama_model_load_from_table(checked(*table, paths).get(), spellings, params)
                       : llama_model_load_from_splits(names.data(), names.size(), params));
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

    py::class_<Table>(module, "Table", "What a `Model` reads instead of its files' own headers.")
        .def(py::init([](const py::bytes& header, std::vector<std::pair<int64_t, int64_t>> places) {
                 return Table{header, std::move(places)};
             }),
             "header"_a, "places"_a,
             "`header` is that of a GGUF file. `places` has each tensor's file, by number, and its offset there.");

    py::class_<Model, std::shared_ptr<Model>>(module, "Model",
                                              "The weights and vocabulary of a GGUF file, or of its parts in order.")
        .def(py::init([](const std::vector<std::filesystem::path>& paths, int gpu_layers, int main_gpu, bool use_mmap,
                         bool dry_run, const std::map<std::string, bool>& flags,
                         const std::vector<std::filesystem::path>& adapters, const std::optional<Table>& table) {
                 return make_without_gil<Model>(paths, gpu_layers, main_gpu, use_mmap, dry_run, flags, adapters, table);
             }),
             "paths"_a, py::kw_only(), "gpu_layers"_a = -1, "main_gpu"_a = -1, "use_mmap"_a = true, "dry_run"_a = false,
             "flags"_a = py::dict(), "adapters"_a = py::list(), "table"_a = py::none(),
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
