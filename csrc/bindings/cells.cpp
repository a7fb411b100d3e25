// Copies ranges of a sequence's cache cells out of a context and back in. Upstream does so only for whole sequences.
#include <typeinfo>

#include "context.h"
#include "guard.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-memory-hybrid.h"
#include "state_io.h"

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

// The part of a cache that has a cell for each token. Null if there is none, or none that can be copied by itself.
llama_memory_t cells_of(llama_memory_t cache) {
    if (dynamic_cast<llama_kv_cache*>(cache) || dynamic_cast<llama_kv_cache_iswa*>(cache)) {
        return cache;
    }
    // A kind that is derived from this one keeps more than these cells and the recurrent state.
    const bool is_hybrid = cache && typeid(*cache) == typeid(llama_memory_hybrid);
    return is_hybrid ? static_cast<llama_memory_hybrid*>(cache)->get_mem_attn() : nullptr;
}

}  // namespace

int64_t Context::most_exported_cells() const {
    const bool has_known_kind = cells_of(cache()) || dynamic_cast<llama_memory_recurrent*>(cache());
    // The parts of a split cache exchange their cells only all at once.
    if (!has_known_kind || split_ || model_->dry_run() ||
        n_seq_ >= static_cast<int64_t>(llama_max_parallel_sequences())) {
        return 0;
    }
    const int64_t window = llama_model_n_swa(model_->get());
    if (window == 0) {
        return n_ctx();
    }
    // Upstream leaves out the cells that the last one cannot see, and counts the others to a recurrent state.
    return model_->is_recurrent() ? 0 : window;
}

std::string Context::export_cells(llama_seq_id sequence, llama_pos start, llama_pos stop) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    check_range("the number of cells", int64_t{stop} - start, 1, most_exported_cells());
    check_range("start", start, 0, llama_memory_seq_pos_max(cache(), sequence) + 1 - (stop - start));
    const llama_memory_t cells = cells_of(cache());
    if (!cells) {
        return {};
    }
    finish();
    Guard guard;
    const Scratch scratch(cells, n_seq_);
    llama_memory_seq_cp(cells, scratch.place_of(sequence), scratch.id(), start, stop);
    StateWriter counter;
    cells->state_write(counter, scratch.id(), 0);
    std::string state(counter.n_bytes(), '\0');
    StateWriter writer(state.data());
    cells->state_write(writer, scratch.id(), 0);
    writer.finish();
    return state;
}

bool Context::import_cells(llama_seq_id sequence, std::string_view state, llama_pos stop) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    if (most_exported_cells() == 0) {
        throw std::invalid_argument("this context cannot import cells");
    }
    const llama_memory_t cells = cells_of(cache());
    if (!cells) {
        return state.empty();
    }
    const llama_pos start = llama_memory_seq_pos_max(cells, sequence) + 1;
    check_range("stop", stop, start + 1, n_ctx());
    finish();
    Guard guard;
    const Scratch scratch(cells, n_seq_);
    StateReader reader(state);
    try {
        cells->state_read(reader, scratch.id(), 0);
    } catch (const std::runtime_error&) {
        return false;
    }
    if (llama_memory_seq_pos_min(cells, scratch.id()) > start ||
        llama_memory_seq_pos_max(cells, scratch.id()) < stop - 1) {
        return false;
    }
    reader.finish();
    llama_memory_seq_cp(cells, scratch.id(), scratch.place_of(sequence), start, stop);
    return true;
}

bool Context::import_state(llama_seq_id sequence, std::string_view state, llama_pos length) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    check_range("length", length, 1, n_ctx());
    if (!model_->is_recurrent() || most_exported_cells() == 0) {
        throw std::invalid_argument("this context cannot import a recurrent state");
    }
    Guard guard;
    const auto* bytes = reinterpret_cast<const uint8_t*>(state.data());
    // A hybrid cache gives the later of its parts' first positions, and the earlier of their last ones.
    if (llama_state_seq_set_data_ext(context_.get(), bytes, state.size(), sequence, kRecurrentPart) &&
        llama_memory_seq_pos_min(cache(), sequence) == length - 1 &&
        llama_memory_seq_pos_max(cache(), sequence) == length - 1 &&
        llama_memory_seq_rm(cache(), sequence, length, -1)) {
        return true;
    }
    llama_memory_seq_rm(cache(), sequence, -1, -1);
    return false;
}

}  // namespace ollama_native
