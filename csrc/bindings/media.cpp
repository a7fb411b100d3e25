#include "bindings.h"
#include "guard.h"
#include "mtmd.h"

namespace ollama_native {
namespace {

std::vector<std::string> projector_inputs(const std::filesystem::path& path) {
    Guard guard;
    const mtmd_caps caps = mtmd_get_cap_from_file(path.u8string().c_str());
    std::vector<std::string> inputs;
    if (caps.inp_vision) {
        inputs.emplace_back("vision");
    }
    if (caps.inp_audio) {
        inputs.emplace_back("audio");
    }
    return inputs;
}

}  // namespace

void bind_media(py::module_& module) {
    module.def("projector_inputs", projector_inputs, "path"_a, WithoutGil(),
               "Which of 'vision' and 'audio' a projector file encodes; empty for any other file.");
}

}  // namespace ollama_native
