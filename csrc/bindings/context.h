// A model's cache and compute threads. Calls from several threads take turns.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <tuple>

#include "ggml-cpu.h"
#include "media.h"
#include "model.h"

namespace ollama_native {

// Runs of tokens to evaluate together. It is plain data, and is checked by the context that takes it.
struct Batch {
    struct Run {
        llama_seq_id sequence;
        std::vector<llama_token> tokens;
        llama_pos position;
        int64_t logits;  // how many of the last tokens get them
        bool second_text;
    };
    // Some rows of a tile, which are then all that the batch holds.
    struct Image {
        llama_seq_id sequence;
        std::shared_ptr<Rows> rows;
        int64_t start;
        llama_pos position;  // of the tile
        bool logits;         // for the last
    };
    std::vector<Run> runs;
    std::optional<Image> image;
    int64_t size = 0;
};

// What the recurrent layers hold of one sequence. Opaque, because upstream trusts the bytes that it is given.
struct Checkpoint {
    std::weak_ptr<Model> model;
    llama_pos length;
    std::vector<uint8_t> state;
};

// Compute threads. They spin between graphs, so contexts that take turns on the same cores must share them.
struct Threads {
    explicit Threads(int count);
    ~Threads();

    const int count;
    const long process_id;
    ggml_threadpool* pool = nullptr;  // started by the first context that can compute
    std::mutex mutex;                 // held while a graph runs
};

struct AttentionSettings {
    std::string cache_type;
    std::optional<bool> flash;  // unset, it is used where every device has it
};

class Context {
  public:
    Context(std::shared_ptr<Model> model, int64_t n_ctx, int64_t n_batch, int64_t n_seq, int64_t n_outputs,
            std::shared_ptr<Threads> threads, bool embeddings, bool ranks, const AttentionSettings& attention);
    ~Context();

    bool process(const Batch& batch);
    void interrupt() { interrupted_ = true; }
    static uint64_t computed_nodes() { return computed_nodes_; }
    void copy_logits(int64_t row, std::vector<float>& out);
    std::vector<float> embedding(llama_seq_id sequence);

    bool remove(llama_seq_id sequence, llama_pos start, llama_pos stop);
    void copy(llama_seq_id source, llama_seq_id target);
    std::pair<llama_pos, llama_pos> positions(llama_seq_id sequence);
    Checkpoint checkpoint(llama_seq_id sequence);
    bool restore(llama_seq_id sequence, const Checkpoint& checkpoint);

    // In cells.cpp.
    int64_t most_exported_cells() const;
    std::string export_cells(llama_seq_id sequence, llama_pos start, llama_pos stop);
    bool import_cells(llama_seq_id sequence, std::string_view state, llama_pos stop);
    bool import_state(llama_seq_id sequence, std::string_view state, llama_pos length);

    // Bytes of weights, cache and compute buffers, by the name of the device that holds them.
    std::map<std::string, std::tuple<size_t, size_t, size_t>> memory();
    std::map<std::string, size_t> weight_layouts();
    int64_t n_ctx() const { return llama_n_ctx(context_.get()); }
    int64_t n_batch() const { return llama_n_ubatch(context_.get()); }
    int64_t n_seq() const { return n_seq_; }
    int64_t n_outputs() const { return n_outputs_; }
    std::shared_ptr<Threads> threads() const { return threads_; }

  private:
    void check_sequence(llama_seq_id sequence) const;
    void fill(const Batch& batch);
    void add_rows(const Batch::Image& image, int64_t count);
    int64_t most_positions() const;
    llama_memory_t cache() const { return llama_get_memory(context_.get()); }

    template <class T>
    using Owned = std::unique_ptr<T, void (*)(T*)>;

    std::shared_ptr<Model> model_;
    const int64_t n_seq_, n_outputs_;
    const bool embeddings_;
    bool causal_ = true;  // for text
    std::shared_ptr<Threads> threads_;
    llama_context_ptr context_;
    Owned<llama_batch_ext> batch_{nullptr, llama_batch_ext_free};
    std::vector<bool> has_logits_;  // for each row of the last batch
    std::atomic<bool> interrupted_{false};
    static inline std::atomic<uint64_t> computed_nodes_{0};
    std::mutex mutex_;
};

}  // namespace ollama_native
