#include "model.h"

#include "backends.h"
#include "bindings.h"
#include "ggml-cpp.h"
#include "guard.h"
#include "llama-ext.h"

// Added by a patch.
llama_model* llama_model_load_from_table(gguf_context* table, std::vector<std::string> paths,
                                         llama_model_params params);

namespace ollama_native {
namespace {

constexpr int kMostLayers = 1 << 16;

// Matches the experts' weights in the first `layers` layers, but not the shared ones, which every token uses.
std::string experts_of(int layers) {
    std::string numbers = "0";
    for (int layer = 1; layer < layers; ++layer) {
        numbers += "|" + std::to_string(layer);
    }
    return "^blk\\.(" + numbers + ")\\.ffn_(up|down|gate|gate_up)_(ch)?exps";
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

Model::Model(const std::vector<std::filesystem::path>& paths, const Placement& placement, bool use_mmap, bool dry_run,
             const std::map<std::string, bool>& flags, const std::vector<std::filesystem::path>& adapters,
             const std::optional<Table>& table)
    : dry_run_(dry_run) {
    if (paths.empty()) {
        throw std::invalid_argument("a model needs at least one file");
    }
    cpu();  // Throws without a back end, for which upstream would search the current folder.
    check_range("the number of GPUs", placement.gpus.size(), 0, llama_max_devices());
    check_range("cpu_experts", placement.cpu_experts, 0, 1024);
    llama_model_params params = llama_model_default_params();
    std::vector<ggml_backend_dev_t> devices;
    std::vector<float> shares(llama_max_devices());
    params.n_gpu_layers = 0;
    for (const auto& [name, layers] : placement.gpus) {
        check_range("a GPU's number of layers", layers, 1, kMostLayers);
        if (std::find(gpus_.begin(), gpus_.end(), name) != gpus_.end()) {
            throw std::invalid_argument(name + " is named twice");
        }
        shares[devices.size()] = layers;
        devices.push_back(gpu_named(name));
        gpus_.push_back(name);
        params.n_gpu_layers += layers;
    }
    devices.push_back(nullptr);
    params.devices = devices.data();
    params.tensor_split = shares.data();
    // Upstream would keep what stays on the CPU where a GPU can copy it from, and so not in our layout.
    params.no_host = true;
    params.use_extra_bufts = placement.packs;
    if (placement.cpu_experts > 0 && !gpus_.empty()) {
        experts_pattern_ = experts_of(placement.cpu_experts);
        buffer_overrides_ = {{experts_pattern_.c_str(), ggml_backend_cpu_buffer_type()}, {nullptr, nullptr}};
        params.tensor_buft_overrides = buffer_overrides_.data();
    }
    params.no_alloc = dry_run;
    params.load_mode = use_mmap && !dry_run ? LLAMA_LOAD_MODE_AUTO : LLAMA_LOAD_MODE_NONE;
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
    module.def("architectures", architectures, "The values of `general.architecture` that can be loaded.");

    py::class_<Table>(module, "Table", "What a `Model` reads instead of its files' own headers.")
        .def(py::init([](const py::bytes& header, std::vector<std::pair<int64_t, int64_t>> places) {
                 return Table{header, std::move(places)};
             }),
             "header"_a, "places"_a,
             "`header` is that of a GGUF file. `places` has each tensor's file, by number, and its offset there.");

    py::class_<Model, std::shared_ptr<Model>>(module, "Model",
                                              "The weights and vocabulary of a GGUF file, or of its parts in order.")
        .def(py::init([](const std::vector<std::filesystem::path>& paths, std::vector<std::pair<std::string, int>> gpus,
                         int cpu_experts, bool packs, bool use_mmap, bool dry_run,
                         const std::map<std::string, bool>& flags, const std::vector<std::filesystem::path>& adapters,
                         const std::optional<Table>& table) {
                 return make_without_gil<Model>(paths, Placement{std::move(gpus), cpu_experts, packs}, use_mmap,
                                                dry_run, flags, adapters, table);
             }),
             "paths"_a, py::kw_only(), "gpus"_a = py::list(), "cpu_experts"_a = 0, "packs"_a = true,
             "use_mmap"_a = true, "dry_run"_a = false, "flags"_a = py::dict(), "adapters"_a = py::list(),
             "table"_a = py::none(),
             "`gpus` has each one's name and number of layers. They get the last layers, of which the output is one. "
             "The experts of the first `cpu_experts` layers stay on the CPU. Without `packs`, the CPU reads its "
             "weights as the file has them.\n\n"
             "With `dry_run` no weight is read, and its contexts can only report `memory()`. "
             "`flags` replace boolean metadata. The LoRA `adapters` apply to all its contexts; a dry run ignores them.")
        .def_property_readonly("n_vocab", &Model::n_vocab)
        .def_property_readonly("n_embd", [](const Model& self) { return llama_model_n_embd_out(self.get()); })
        .def_property_readonly("n_ctx_train", [](const Model& self) { return llama_model_n_ctx_train(self.get()); })
        .def_property_readonly("is_recurrent", &Model::is_recurrent)
        .def_property_readonly("has_encoder", [](const Model& self) { return llama_model_has_encoder(self.get()); })
        .def_property_readonly("is_diffusion", [](const Model& self) { return llama_model_is_diffusion(self.get()); })
        .def_property_readonly(
            "n_layer",
            [](const Model& self) {
                return llama_model_n_layer(self.get()) + llama_model_n_layer_nextn(self.get()) + 1;
            },
            "How many there are to place, with the output.")
        .def_property_readonly("gpus", &Model::gpus, "The names of the GPUs that it was loaded onto.");
}

}  // namespace ollama_native
