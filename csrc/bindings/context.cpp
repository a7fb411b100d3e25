#include "context.h"

#include <algorithm>
#include <variant>

#include "backends.h"
#include "bindings.h"
#include "guard.h"
#include "llama-ext.h"

#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif

namespace ollama_native {
namespace {

// Upstream counts cells in 32 bits and pads the count.
constexpr int64_t kMostCells = 1 << 30;
constexpr char kAlone[] = "the rows of an image need a batch of their own";
constexpr llama_state_seq_flags kRecurrentPart = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;

bool has_pooling(const Model& model) {
    char architecture[64] = "", pooling[8] = "0";
    llama_model_meta_val_str(model.get(), "general.architecture", architecture, sizeof(architecture));
    const std::string key = std::string(architecture) + ".pooling_type";
    return llama_model_meta_val_str(model.get(), key.c_str(), pooling, sizeof(pooling)) > 0 && pooling[0] != '0';
}

void apply(const AttentionSettings& attention, llama_context_params& params) {
    const ggml_type types[] = {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0};
    const auto named = [&](ggml_type type) { return attention.cache_type == ggml_type_name(type); };
    const ggml_type* type = std::find_if(std::begin(types), std::end(types), named);
    if (type == std::end(types)) {
        throw std::invalid_argument("the cache type must be f16, q8_0 or q4_0, not " + attention.cache_type);
    }
    params.type_k = params.type_v = *type;
    if (attention.flash) {
        params.flash_attn_type = *attention.flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    }
}

}  // namespace

Threads::Threads(int count) : count(count), process_id(getpid()) {
    check_range("threads", count, 1, GGML_MAX_N_THREADS);
}

Threads::~Threads() {
    // A forked child has none of the pool's threads, and would wait for ever to join them.
    if (pool && getpid() == process_id) {
        cpu().free_threads(pool);
    }
}

Context::Context(std::shared_ptr<Model> model, int64_t n_ctx, int64_t n_batch, int64_t n_seq, int64_t n_outputs,
                 std::shared_ptr<Threads> threads, bool embeddings, bool ranks, const AttentionSettings& attention)
    : model_(std::move(model)),
      n_seq_(n_seq),
      n_outputs_(n_outputs),
      embeddings_(embeddings),
      threads_(std::move(threads)) {
    check_range("n_ctx", n_ctx, 1, kMostCells);
    check_range("n_batch", n_batch, 1, n_ctx);
    check_range("n_seq", n_seq, 1, std::min<int64_t>(n_batch, llama_max_parallel_sequences()));
    check_range("n_outputs", n_outputs, n_seq, n_batch);

    llama_context_params params = llama_context_default_params();
    params.n_ctx = n_ctx;
    // Upstream never splits a batch further, so what shares one of our batches is computed together.
    params.n_batch = params.n_ubatch = n_batch;
    params.n_seq_max = n_seq;
    params.n_outputs_max = embeddings ? n_batch : n_outputs;
    params.n_threads = params.n_threads_batch = threads_->count;
    params.embeddings = embeddings;
    if (embeddings && ranks) {
        params.pooling_type = LLAMA_POOLING_TYPE_RANK;
    } else if (embeddings && !has_pooling(*model_)) {
        params.pooling_type = LLAMA_POOLING_TYPE_MEAN;
    }
    apply(attention, params);
    params.kv_unified = true;
    // With the patch that keeps their cells, this lets sliding-window models resume from any prefix.
    params.swa_full = true;
    params.no_perf = true;
    params.abort_callback = [](void* flag) {
        computed_nodes_.fetch_add(1, std::memory_order_relaxed);
        return static_cast<std::atomic<bool>*>(flag)->load();
    };
    params.abort_callback_data = &interrupted_;

    Guard guard;
    const GraphsFor graphs(model_->gpus().empty());
    context_.reset(llama_init_from_model(model_->get(), params));
    if (!context_) {
        throw_logged("the context could not be created");
    }
    causal_ = llama_get_causal_attn(context_.get());
    if (model_->dry_run()) {
        return;
    }
    if (std::vector<llama_adapter_lora*> adapters = model_->adapters(); !adapters.empty()) {
        std::vector<float> scales(adapters.size(), 1);
        if (llama_set_adapters_lora(context_.get(), adapters.data(), adapters.size(), scales.data()) != 0) {
            throw_logged("the adapter could not be applied");
        }
    }
    batch_.reset(llama_batch_ext_init(context_.get()));
    std::lock_guard lock(threads_->mutex);
    if (!threads_->pool) {
        // Without a pool, ggml starts its threads anew for every graph. At this level they spin for a few
        // milliseconds, which covers the gap between two steps, and then sleep.
        ggml_threadpool_params pool = ggml_threadpool_params_default(threads_->count);
        pool.poll = 1;
        threads_->pool = cpu().new_threads(&pool);
    }
    llama_attach_threadpool(context_.get(), threads_->pool, threads_->pool);
}

Context::~Context() {
    // In a forked child, the threads that a back end would wait for are gone.
    if (getpid() != threads_->process_id) {
        (void)context_.release();
    }
}

void Context::check_sequence(llama_seq_id sequence) const { check_range("a sequence id", sequence, 0, n_seq_ - 1); }

int64_t Context::most_positions() const {
    // Models with learned positions look them up in a table of this size.
    const int64_t trained = llama_model_n_ctx_train(model_->get());
    return trained > 0 ? trained : kMostCells;
}

void Context::add_rows(const Batch::Image& image, int64_t count) {
    const Rows& rows = *image.rows;
    if (rows.model.lock() != model_ || embeddings_) {
        throw std::invalid_argument("rows must come from the projector of this model, and not be pooled");
    }
    check_sequence(image.sequence);
    check_range("a tile's position", image.position, 0, most_positions() - rows.tile.positions());
    const mtmd_image_tokens* grid = mtmd_input_chunk_get_tokens_image(rows.tile.chunk.get());
    for (int64_t i = image.start; i < image.start + count; ++i) {
        const llama_embd values{rows.values.data() + i * rows.width(), 1, rows.width()};
        const int32_t row = llama_batch_ext_add_embd(batch_.get(), image.sequence, values);
        const mtmd_decoder_pos at = mtmd_image_tokens_get_decoder_pos(grid, image.position, i);
        // A model without M-RoPE reads the first.
        const llama_pos position[] = {llama_pos(at.t), llama_pos(at.y), llama_pos(at.x), llama_pos(at.z)};
        if (row < 0 || !llama_batch_ext_set_pos(batch_.get(), row, position) ||
            !llama_batch_ext_set_output_logits(batch_.get(), row, image.logits && row == count - 1)) {
            throw_logged("llama.cpp refused a row of the image");
        }
    }
}

void Context::fill(const Batch& batch) {
    check_range("the size of a batch", batch.size, 1, n_batch());
    int64_t outputs = 0;
    for (const Batch::Run& run : batch.runs) {
        outputs += run.logits;
    }
    check_range("the number of rows with logits", outputs, 0, embeddings_ ? 0 : n_outputs_);
    llama_batch_ext_clear(batch_.get());
    if (batch.image) {
        add_rows(*batch.image, batch.size);
    }
    for (const Batch::Run& run : batch.runs) {
        check_sequence(run.sequence);
        model_->check_tokens(run.tokens);
        const int64_t count = run.tokens.size();
        check_range("a run's position", run.position, 0, most_positions() - count);
        // Our patch to BERT reads this as the token type.
        const auto type = static_cast<llama_decision_order>(run.second_text);
        for (int64_t i = 0; i < count; ++i) {
            const int32_t row = llama_batch_ext_add_token(batch_.get(), run.sequence, run.tokens[i]);
            const llama_pos position = run.position + i;
            const bool output = embeddings_ || i >= count - run.logits;
            if (row < 0 || !llama_batch_ext_set_pos(batch_.get(), row, &position) ||
                !llama_batch_ext_set_decision_order(batch_.get(), row, type) ||
                !llama_batch_ext_set_output_logits(batch_.get(), row, output)) {
                throw_logged("llama.cpp refused a token of the batch");
            }
        }
    }
}

bool Context::process(const Batch& batch) {
    if (model_->dry_run() || getpid() != threads_->process_id) {
        throw std::invalid_argument("a context of a dry run, or one inherited through fork, cannot compute");
    }
    if (llama_model_has_encoder(model_->get()) && llama_model_has_decoder(model_->get())) {
        throw std::invalid_argument("encoder-decoder models are not supported");
    }
    std::scoped_lock lock(mutex_, threads_->mutex);
    const GraphsFor graphs(model_->gpus().empty());
    clear_errors();
    has_logits_.clear();
    fill(batch);
    // It is one flag for all rows, which is why an image has its batch to itself.
    llama_set_causal_attn(context_.get(), causal_ && !(batch.image && batch.image->rows->tile.both_ways));
    const int32_t status = llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get());
    if (status == 1) {
        return false;
    }
    if (status == 2) {
        throw std::runtime_error("the batch was interrupted");
    }
    if (status != 0) {
        throw_logged("llama.cpp failed with status " + std::to_string(status));
    }
    // A GPU would return at once, and the scheduler sizes its chunks by how long this call takes.
    llama_synchronize(context_.get());
    if (batch.image) {
        has_logits_.resize(batch.size);
        has_logits_.back() = batch.image->logits;
    }
    for (const Batch::Run& run : batch.runs) {
        has_logits_.insert(has_logits_.end(), run.tokens.size() - run.logits, false);
        has_logits_.insert(has_logits_.end(), run.logits, true);
    }
    return true;
}

void Context::copy_logits(int64_t row, std::vector<float>& out) {
    std::lock_guard lock(mutex_);
    Guard guard;
    const bool computed = row >= 0 && row < static_cast<int64_t>(has_logits_.size()) && has_logits_[row];
    const float* logits = computed ? llama_get_logits_ith(context_.get(), row) : nullptr;
    if (!logits) {
        throw std::invalid_argument("row " + std::to_string(row) + " of the last batch has no logits");
    }
    out.assign(logits, logits + model_->n_vocab());
}

std::vector<float> Context::embedding(llama_seq_id sequence) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    const float* values = llama_get_embeddings_seq(context_.get(), sequence);
    if (!values) {
        throw std::invalid_argument("sequence " + std::to_string(sequence) + " has no embedding in the last batch");
    }
    const bool ranks = llama_pooling_type(context_.get()) == LLAMA_POOLING_TYPE_RANK;
    return {values, values + (ranks ? llama_model_n_cls_out(model_->get()) : llama_model_n_embd_out(model_->get()))};
}

bool Context::remove(llama_seq_id sequence, llama_pos start, llama_pos stop) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    check_range("start", start, 0, stop < 0 ? kMostCells : stop);
    Guard guard;
    return !cache() || llama_memory_seq_rm(cache(), sequence, start, stop);
}

void Context::copy(llama_seq_id source, llama_seq_id target) {
    std::lock_guard lock(mutex_);
    check_sequence(source);
    check_sequence(target);
    if (source == target || !cache() || model_->dry_run()) {
        throw std::invalid_argument("copying needs a cache and two different sequences");
    }
    Guard guard;
    llama_memory_seq_rm(cache(), target, -1, -1);
    // Always the whole sequence: some caches abort on a range, and recurrent ones ignore it.
    llama_memory_seq_cp(cache(), source, target, -1, -1);
}

std::pair<llama_pos, llama_pos> Context::positions(llama_seq_id sequence) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    const llama_pos last = cache() ? llama_memory_seq_pos_max(cache(), sequence) : -1;
    return {last < 0 ? 0 : llama_memory_seq_pos_min(cache(), sequence), last + 1};
}

Checkpoint Context::checkpoint(llama_seq_id sequence) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    const llama_pos length = cache() ? llama_memory_seq_pos_max(cache(), sequence) + 1 : 0;
    if (!model_->is_recurrent() || length == 0) {
        throw std::invalid_argument("a checkpoint needs a recurrent model and a sequence that is not empty");
    }
    Guard guard;
    Checkpoint saved{model_, length, {}};
    saved.state.resize(llama_state_seq_get_size_ext(context_.get(), sequence, kRecurrentPart));
    if (!llama_state_seq_get_data_ext(context_.get(), saved.state.data(), saved.state.size(), sequence,
                                      kRecurrentPart)) {
        throw_logged("the recurrent state could not be saved");
    }
    return saved;
}

bool Context::restore(llama_seq_id sequence, const Checkpoint& checkpoint) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    if (checkpoint.model.lock() != model_ || llama_memory_seq_pos_max(cache(), sequence) + 1 < checkpoint.length) {
        throw std::invalid_argument("a checkpoint must come from this model, and from within the sequence");
    }
    Guard guard;
    const std::vector<uint8_t>& state = checkpoint.state;
    // Once the state is back, the cells of the attention layers that follow it can be removed.
    if (llama_state_seq_set_data_ext(context_.get(), state.data(), state.size(), sequence, kRecurrentPart) &&
        llama_memory_seq_rm(cache(), sequence, checkpoint.length, -1)) {
        return true;
    }
    llama_memory_seq_rm(cache(), sequence, -1, -1);
    return false;
}

std::map<std::string, std::tuple<size_t, size_t, size_t>> Context::memory() {
    std::lock_guard lock(mutex_);
    std::map<std::string, std::tuple<size_t, size_t, size_t>> devices;
    for (const auto& [type, use] : llama_get_memory_breakdown(context_.get())) {
        const ggml_backend_dev_t device =
            ggml_backend_buft_is_host(type) ? nullptr : ggml_backend_buft_get_device(type);
        auto& [weights, cache, compute] = devices[device ? ggml_backend_dev_name(device) : "CPU"];
        weights += use.model;
        cache += use.context;
        compute += use.compute;
    }
    return devices;
}

std::map<std::string, size_t> Context::weight_layouts() {
    std::lock_guard lock(mutex_);
    std::map<std::string, size_t> layouts;
    for (const auto& [type, use] : llama_get_memory_breakdown(context_.get())) {
        layouts[ggml_backend_buft_is_host(type) ? "file" : ggml_backend_buft_name(type)] += use.model;
    }
    return layouts;
}

void bind_context(py::module_& module) {
    py::class_<Batch>(module, "Batch", "Runs of tokens to evaluate together.")
        .def(py::init<>())
        .def(
            "add",
            [](Batch& self, llama_seq_id sequence, std::vector<llama_token> tokens, llama_pos position, int64_t logits,
               bool second_text) {
                if (self.image) {
                    throw std::invalid_argument(kAlone);
                }
                check_range("the length of a run", tokens.size(), 1, kMostCells);
                check_range("the number of a run's rows with logits", logits, 0, tokens.size());
                self.size += tokens.size();
                self.runs.push_back({sequence, std::move(tokens), position, logits, second_text});
                return self.size - 1;
            },
            "sequence"_a, "tokens"_a, "position"_a, "logits"_a = 0, py::kw_only(), "second_text"_a = false,
            "Add tokens from `position` on, of which the last `logits` get logits. Returns the row of the last.\n\n"
            "With `second_text`, a BERT reranker gives them token type 1.")
        .def(
            "add_rows",
            [](Batch& self, llama_seq_id sequence, std::shared_ptr<Rows> rows, int64_t start, int64_t stop,
               llama_pos position, bool logits) {
                if (self.size) {
                    throw std::invalid_argument(kAlone);
                }
                check_range("start", start, 0, rows->tile.rows() - 1);
                check_range("stop", stop, start + 1, rows->tile.rows());
                self.image = {sequence, std::move(rows), start, position, logits};
                self.size = stop - start;
                return self.size - 1;
            },
            "sequence"_a, "rows"_a.none(false), "start"_a, "stop"_a, "position"_a, "logits"_a = false,
            "Fill an empty batch with some rows of a tile that is at `position`. Returns the row of the last.")
        .def("__len__", [](const Batch& self) { return self.size; });

    py::class_<Checkpoint>(module, "Checkpoint", "The recurrent state of a sequence after its first `length` tokens.")
        .def_readonly("length", &Checkpoint::length)
        .def("__bytes__",
             [](const Checkpoint& self) {
                 return py::bytes(reinterpret_cast<const char*>(self.state.data()), self.state.size());
             })
        .def_property_readonly("size_bytes", [](const Checkpoint& self) { return self.state.size(); });

    py::class_<Threads, std::shared_ptr<Threads>>(module, "Threads", "The compute threads of one or more contexts.");

    py::class_<Context, std::shared_ptr<Context>>(
        module, "Context", "One pool of at least `n_ctx` cache cells for `n_seq` sequences, and the compute threads.")
        .def(py::init([](std::shared_ptr<Model> model, int64_t n_ctx, int64_t n_batch, int64_t n_seq,
                         std::variant<int, std::shared_ptr<Threads>> threads, std::optional<int64_t> n_outputs,
                         bool embeddings, bool ranks, std::string cache_type, std::optional<bool> flash_attention) {
                 const int* count = std::get_if<int>(&threads);
                 auto shared = count ? std::make_shared<Threads>(*count) : std::get<1>(threads);
                 return make_without_gil<Context>(std::move(model), n_ctx, n_batch, n_seq, n_outputs.value_or(n_seq),
                                                  std::move(shared), embeddings, ranks,
                                                  AttentionSettings{cache_type, flash_attention});
             }),
             "model"_a.none(false), py::kw_only(), "n_ctx"_a, "n_batch"_a, "n_seq"_a, "threads"_a.none(false),
             "n_outputs"_a = py::none(), "embeddings"_a = false, "ranks"_a = false, "cache_type"_a = "f16",
             "flash_attention"_a = py::none(),
             "`threads` is a number, or those of another context. A batch has logits for at most `n_outputs` rows, by "
             "default one for each sequence. With `ranks`, an embedding is the output of the model's classifier.")
        .def_property_readonly("n_ctx", &Context::n_ctx)
        .def_property_readonly("n_batch", &Context::n_batch)
        .def_property_readonly("n_seq", &Context::n_seq)
        .def_property_readonly("n_outputs", &Context::n_outputs)
        .def_property_readonly("threads", &Context::threads)
        .def(
            "process",
            // By value, because another thread may add to the batch once the GIL is released.
            [](Context& self, Batch batch) {
                ReleasedGil released;
                return self.process(batch);
            },
            "batch"_a, "Evaluate a batch. Returns False, with nothing changed, if the cache has no room for it.")
        .def("interrupt", &Context::interrupt, "Make the running batch and all later ones fail. For shutting down.")
        .def_static("computed_nodes", &Context::computed_nodes,
                    "Graph nodes that all contexts have computed on the CPU. It tells a slow batch from a hung one.")
        .def(
            "logits",
            [](Context& self, int64_t row) {
                std::vector<float> logits;
                {
                    ReleasedGil released;
                    self.copy_logits(row, logits);
                }
                return Array<float>(logits.size(), logits.data());
            },
            "row"_a)
        .def(
            "embedding",
            [](Context& self, llama_seq_id sequence) {
                std::vector<float> values;
                {
                    ReleasedGil released;
                    values = self.embedding(sequence);
                }
                return Array<float>(values.size(), values.data());
            },
            "sequence"_a, "The pooled vector of a sequence of the last batch, not normalised.")
        .def("remove", &Context::remove, "sequence"_a, "start"_a = 0, "stop"_a = -1, WithoutGil(),
             "Drop a range of positions. Returns False if this kind of cache cannot drop a part.")
        .def("copy", &Context::copy, "source"_a, "target"_a, WithoutGil(), "Make `target` share all cells of `source`.")
        .def("positions", &Context::positions, "sequence"_a, WithoutGil(),
             "The first cached position of a sequence, and the one after its last.")
        .def("checkpoint", &Context::checkpoint, "sequence"_a, WithoutGil())
        .def("restore", &Context::restore, "sequence"_a, "checkpoint"_a, WithoutGil(),
             "Take a sequence back to a checkpoint of its own first tokens. If that fails, it is left empty.")
        .def_property_readonly("most_exported_cells", &Context::most_exported_cells,
                               "How many cells one call can export. 0 if this kind of cache cannot be cut up.")
        .def(
            "export_cells",
            [](Context& self, llama_seq_id sequence, llama_pos start, llama_pos stop) {
                std::string state;
                {
                    ReleasedGil released;
                    state = self.export_cells(sequence, start, stop);
                }
                return py::bytes(state);
            },
            "sequence"_a, "start"_a, "stop"_a, "What the attention layers hold for a range of positions.")
        .def(
            "import_cells",
            [](Context& self, llama_seq_id sequence, const py::bytes& state, llama_pos stop) {
                const std::string_view view = state;
                ReleasedGil released;
                return self.import_cells(sequence, view, stop);
            },
            "sequence"_a, "state"_a, "stop"_a,
            "Extend a sequence up to `stop` with exported cells, which must be undamaged: llama.cpp trusts them.\n\n"
            "Returns False, with nothing changed, if the cache lacks room for all of them or they do not match it.")
        .def(
            "import_state",
            [](Context& self, llama_seq_id sequence, const py::bytes& state, llama_pos length) {
                const std::string_view view = state;
                ReleasedGil released;
                return self.import_state(sequence, view, length);
            },
            "sequence"_a, "state"_a, "length"_a,
            "Complete a recurrent model's imported cells with the undamaged bytes of a checkpoint of that `length`.\n\n"
            "If that fails, the sequence is left empty.")
        .def("weight_layouts", &Context::weight_layouts, WithoutGil(),
             "Bytes of weights by the name of their buffer type, or under 'file' where the CPU reads them as stored.")
        .def("memory", &Context::memory, WithoutGil(), "Bytes of weights, cache and compute buffers, by device name.");
}

}  // namespace ollama_native
