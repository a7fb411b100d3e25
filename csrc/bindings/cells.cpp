// Copies ranges of a sequence's cache cells out of a context and back in. Upstream does so only for whole sequences.
#include "context.h"
#include "guard.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"

namespace ollama_native {
namespace {

// Empties the shortest sequence for as long as this lives. Its cells wait under the first id past the context's own,
// which a unified cache can hold but cannot serialise.
class Scratch {
  public:
    Scratch(llama_memory_t cache, llama_seq_id n_seq) : cache_(cache), parked_(n_seq) {
        for (llama_seq_id other = 1; other < n_seq; ++other) {
            if (llama_memory_seq_pos_max(cache, other) < llama_memory_seq_pos_max(cache, id_)) {
                id_ = other;
            }
        }
        move(id_, parked_);
    }
    ~Scratch() {
        llama_memory_seq_rm(cache_, id_, -1, -1);
        move(parked_, id_);
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;

    llama_seq_id id() const { return id_; }
    // The id under which a sequence's cells are found meanwhile.
    llama_seq_id place_of(llama_seq_id sequence) const { return sequence == id_ ? parked_ : sequence; }

  private:
    void move(llama_seq_id source, llama_seq_id target) {
        llama_memory_seq_cp(cache_, source, target, -1, -1);
        llama_memory_seq_rm(cache_, source, -1, -1);
    }

    const llama_memory_t cache_;
    const llama_seq_id parked_;
    llama_seq_id id_ = 0;
};

}  // namespace

int64_t Context::most_exported_cells() const {
    const bool has_plain_cells = dynamic_cast<llama_kv_cache*>(cache()) || dynamic_cast<llama_kv_cache_iswa*>(cache());
    if (!has_plain_cells || model_->dry_run() || n_seq_ >= static_cast<int64_t>(llama_max_parallel_sequences())) {
        return 0;
    }
    // Upstream leaves out the cells that the last one cannot see.
    const int64_t window = llama_model_n_swa(model_->get());
    return window > 0 ? window : n_ctx();
}

std::string Context::export_cells(llama_seq_id sequence, llama_pos start, llama_pos stop) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    check_range("the number of cells", int64_t{stop} - start, 1, most_exported_cells());
    check_range("start", start, 0, llama_memory_seq_pos_max(cache(), sequence) + 1 - (stop - start));
    Guard guard;
    const Scratch scratch(cache(), n_seq_);
    llama_memory_seq_cp(cache(), scratch.place_of(sequence), scratch.id(), start, stop);
    std::string state(llama_state_seq_get_size(context_.get(), scratch.id()), '\0');
    auto* bytes = reinterpret_cast<uint8_t*>(state.data());
    if (!llama_state_seq_get_data(context_.get(), bytes, state.size(), scratch.id())) {
        throw_logged("the cells could not be exported");
    }
    return state;
}

bool Context::import_cells(llama_seq_id sequence, std::string_view state, llama_pos stop) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    if (most_exported_cells() == 0) {
        throw std::invalid_argument("this context cannot import cells");
    }
    const llama_pos start = llama_memory_seq_pos_max(cache(), sequence) + 1;
    check_range("stop", stop, start + 1, n_ctx());
    Guard guard;
    const Scratch scratch(cache(), n_seq_);
    const auto* bytes = reinterpret_cast<const uint8_t*>(state.data());
    if (!llama_state_seq_set_data(context_.get(), bytes, state.size(), scratch.id()) ||
        llama_memory_seq_pos_min(cache(), scratch.id()) > start ||
        llama_memory_seq_pos_max(cache(), scratch.id()) < stop - 1) {
        return false;
    }
    llama_memory_seq_cp(cache(), scratch.id(), scratch.place_of(sequence), start, stop);
    return true;
}

}  // namespace ollama_native
