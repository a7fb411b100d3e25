// ggml's back ends, which are libraries that Python chooses and loads before anything else is called.
#pragma once

#include <string>

#include "ggml-backend.h"
#include "kernels/ggml_functions.h"

namespace ollama_native {

// Throws if no CPU back end is loaded.
const kernels::Functions& cpu();

// Throws unless a GPU has this name.
ggml_backend_dev_t gpu_named(const std::string& name);

// While one lives, graphs that this thread builds are shaped for the CPU alone, or for a GPU.
class GraphsFor {
  public:
    explicit GraphsFor(bool cpu_alone);
    ~GraphsFor();
};

}  // namespace ollama_native
