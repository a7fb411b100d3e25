// A model's cache and compute threads. Calls from several threads take turns.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <tuple>

#include "media.h"
#include "model.h"
#include "threads.h"

namespace ollama_native {

// Upstream counts cells in 32 bits and pads the count.
constexpr int64_t kMostCells = 1 << 30;
constexpr llama_state_seq_flags kRecurrentPart = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;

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

struct ContextSettings {
    int64_t n_ctx, n_batch, n_seq, n_outputs;
    bool embeddings, ranks;
    std::string cache_type;
    std::optional<bool> flash_attention;  // unset, it is used where every device has it
    bool split;                           // each sequence has an equal part of the cells to itself
    bool borrows_gpu;                     // in large batches, a GPU does the work of the CPU's unpacked weights
};

class Context {
  public:
    Context(std::shared_ptr<Model> model, const ContextSettings& settings, std::shared_ptr<Threads> threads);
    ~Context();

    bool process(const Batch& batch);
    void wait();
    void interrupt() { interrupted_ = true; }
    static uint64_t computed_nodes() { return computed_nodes_; }
    void copy_logits(int64_t row, std::vector<float>& out);
    // Calls `reader`, which must not throw, with the index and the logits of each of `rows`, on several threads.
    void read_logits(const std::vector<int64_t>& rows, const std::function<void(size_t, const float*)>& reader);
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
    int32_t n_vocab() const { return model_->n_vocab(); }
    bool on_gpu() const { return !model_->gpus().empty(); }
    bool is_split() const { return split_; }
    bool lists_cells() const;
    int64_t reused_graphs();
    std::shared_ptr<Threads> threads() const { return threads_; }

  private:
    void check_sequence(llama_seq_id sequence) const;
    void fill(const Batch& batch);
    void add_rows(const Batch::Image& image, int64_t count);
    int64_t most_positions() const;
    const float* logits(int64_t row);
    void finish();
    llama_memory_t cache() const { return llama_get_memory(context_.get()); }

    template <class T>
    using Owned = std::unique_ptr<T, void (*)(T*)>;

    std::shared_ptr<Model> model_;
    const int64_t n_seq_, n_outputs_;
    const bool embeddings_, split_;
    bool causal_ = true;  // for text
    std::shared_ptr<Threads> threads_;
    llama_context_ptr context_;
    Owned<llama_batch_ext> batch_{nullptr, llama_batch_ext_free};
    std::vector<bool> has_logits_;  // for each row of the last batch
    bool queued_ = false;           // a GPU may still be at work on the last batch
    std::atomic<bool> interrupted_{false};
    static inline std::atomic<uint64_t> computed_nodes_{0};
    std::mutex mutex_;
};

}  // namespace ollama_native
