#include "bindings.h"
#include "guard.h"

PYBIND11_MODULE(_core, module) {
    using namespace ollama_native;
    module.doc() =
        "llama.cpp and our kernels. Internal to ollama-native.\n\n"
        "A wrong argument raises ValueError, and a failure inside llama.cpp RuntimeError.";
    install_guards();
    module.def("set_verbose", set_verbose, "verbose"_a, "Send llama.cpp's log to stderr, or stop doing so.");
    bind_backends(module);
    bind_model(module);
    bind_tokenizer(module);
    bind_media(module);
    bind_context(module);
    bind_sampler(module);
    bind_chat(module);
    bind_quantize(module);
    bind_kernels(module);
}
