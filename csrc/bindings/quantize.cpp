#include <algorithm>
#include <filesystem>

#include "bindings.h"
#include "guard.h"
#include "llama.h"

namespace ollama_native {
namespace {

#define TYPE(name) {#name, LLAMA_FTYPE_MOSTLY_##name}
// The smallest IQ types are left out, because they need an importance matrix.
const std::vector<std::pair<std::string, llama_ftype>> kTypes = {
    {"F32", LLAMA_FTYPE_ALL_F32},
    TYPE(F16),
    TYPE(BF16),
    TYPE(Q8_0),
    TYPE(Q6_K),
    TYPE(Q5_K_M),
    TYPE(Q5_K_S),
    TYPE(Q5_1),
    TYPE(Q5_0),
    TYPE(Q4_K_M),
    TYPE(Q4_K_S),
    TYPE(Q4_1),
    TYPE(Q4_0),
    TYPE(IQ4_NL),
    TYPE(IQ4_XS),
    TYPE(MXFP4_MOE),
    TYPE(Q3_K_L),
    TYPE(Q3_K_M),
    TYPE(Q3_K_S),
    TYPE(IQ3_M),
    TYPE(IQ3_S),
    TYPE(Q2_K),
};
#undef TYPE

// Upstream's default holds up to 8 GiB of a tensor's rows at once.
constexpr size_t kBufferBytes = 64 << 20;

std::vector<std::string> type_names() {
    std::vector<std::string> names;
    for (const auto& [name, type] : kTypes) {
        names.push_back(name);
    }
    return names;
}

void quantize(const std::filesystem::path& source, const std::filesystem::path& target, const std::string& type_name,
              int n_threads, bool pure, bool requantize) {
    const auto type = std::find_if(kTypes.begin(), kTypes.end(), [&](auto& each) { return each.first == type_name; });
    if (type == kTypes.end()) {
        throw std::invalid_argument("unknown quantisation type " + type_name);
    }
    check_range("n_threads", n_threads, 0, GGML_MAX_N_THREADS);
    // Writing would cut the mapped source from under the reader.
    if (std::error_code absent; std::filesystem::equivalent(source, target, absent)) {
        throw std::invalid_argument("a file cannot be quantised onto itself");
    }
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = type->second;
    params.nthread = n_threads;
    params.pure = pure;
    params.allow_requantize = requantize;
    params.max_buf_size = kBufferBytes;
    Guard guard;
    if (llama_model_quantize(source.u8string().c_str(), target.u8string().c_str(), &params) != 0) {
        throw_logged("the model could not be quantised");
    }
}

Array<float> dequantize(int type_number, const py::bytes& data) {
    check_range("type_number", type_number, 0, GGML_TYPE_COUNT - 1);
    const ggml_type_traits& type = *ggml_get_type_traits(static_cast<ggml_type>(type_number));
    const std::string_view bytes = data;
    if (!type.is_quantized || !type.to_float) {
        throw std::invalid_argument("type " + std::to_string(type_number) + " is not a quantised type of weights");
    }
    if (bytes.size() % type.type_size != 0) {
        throw std::invalid_argument("the data is not whole blocks of " + std::string(type.type_name));
    }
    Array<float> values(static_cast<py::ssize_t>(bytes.size() / type.type_size * type.blck_size));
    type.to_float(bytes.data(), values.mutable_data(), values.size());
    return values;
}

}  // namespace

void bind_quantize(py::module_& module) {
    module.def("dequantize", dequantize, "type_number"_a, "data"_a, "The values of blocks of a quantised ggml type.");
    module.def("quantization_types", type_names);
    module.def("quantize", quantize, "source"_a, "target"_a, "type_name"_a, "n_threads"_a = 0, py::kw_only(),
               "pure"_a = false, "requantize"_a = false, WithoutGil(),
               "Write an F32, F16 or BF16 GGUF again in one of `quantization_types()`. 0 threads means all cores.\n\n"
               "A type names a recipe that mixes tensor types. With `pure`, every matrix that can gets the main one. "
               "With `requantize`, the source may be quantised already.");
}

}  // namespace ollama_native
