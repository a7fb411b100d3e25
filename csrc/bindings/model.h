// A model's weights and vocabulary. Everything that uses them shares ownership, so none can outlive them.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llama-cpp.h"

namespace ollama_native {

// What to read instead of the files' own headers.
struct Table {
    // Of a GGUF file: the metadata, and each tensor's name, type and shape.
    std::string header;
    // For each tensor, the number of its file and its offset from the start of that file.
    std::vector<std::pair<int64_t, int64_t>> places;
};

// Where a model's layers go. The output counts as the last layer, and the first ones stay on the CPU.
struct Placement {
    // Each GPU's name and number of layers, in the order of the layers.
    std::vector<std::pair<std::string, int>> gpus;
    // The experts of so many layers, from the first on, stay on the CPU.
    int cpu_experts = 0;
    // Whether the CPU's weights may be rearranged for fast kernels, which takes a private copy of them.
    bool packs = true;
};

class Model {
  public:
    Model(const std::vector<std::filesystem::path>& paths, const Placement& placement, bool use_mmap, bool dry_run,
          const std::map<std::string, bool>& flags, const std::vector<std::filesystem::path>& adapters,
          const std::optional<Table>& table);

    llama_model* get() const { return model_.get(); }
    const llama_vocab* vocab() const { return llama_model_get_vocab(get()); }
    int32_t n_vocab() const { return llama_vocab_n_tokens(vocab()); }
    // Whether its state is one summary of a sequence, in some layers at least, and not a cell for each token.
    bool is_recurrent() const { return llama_model_is_recurrent(get()) || llama_model_is_hybrid(get()); }
    // Only the metadata is loaded: enough to measure memory, not to compute.
    bool dry_run() const { return dry_run_; }
    const std::vector<std::string>& gpus() const { return gpus_; }
    // The model frees them.
    const std::vector<llama_adapter_lora*>& adapters() const { return adapters_; }
    void check_tokens(const std::vector<llama_token>& tokens) const;

  private:
    // llama.cpp keeps pointers to these two.
    std::string experts_pattern_;
    std::vector<llama_model_tensor_buft_override> buffer_overrides_;
    llama_model_ptr model_;
    std::vector<std::string> gpus_;
    std::vector<llama_adapter_lora*> adapters_;
    bool dry_run_;
};

}  // namespace ollama_native
