#include "context.h"

#include <algorithm>

#include "backends.h"
#include "guard.h"
#include "llama-context.h"
#include "llama-ext.h"

namespace ollama_native {
namespace {

// Waking a thread takes about as long as reading one row of logits, and more threads than these only wait for memory.
constexpr size_t kRowsForEachThread = 2, kMostReadingThreads = 8;

bool has_pooling(const Model& model) {
    char architecture[64] = "", pooling[8] = "0";
    llama_model_meta_val_str(model.get(), "general.architecture", architecture, sizeof(architecture));
    const std::string key = std::string(architecture) + ".pooling_type";
    return llama_model_meta_val_str(model.get(), key.c_str(), pooling, sizeof(pooling)) > 0 && pooling[0] != '0';
}

ggml_type cache_type_named(const std::string& name) {
    const ggml_type types[] = {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0};
    const auto named = [&](ggml_type type) { return name == ggml_type_name(type); };
    const ggml_type* type = std::find_if(std::begin(types), std::end(types), named);
    if (type == std::end(types)) {
        throw std::invalid_argument("the cache type must be f16, q8_0 or q4_0, not " + name);
    }
    return *type;
}

llama_context_params parameters(const Model& model, const ContextSettings& settings) {
    check_range("n_ctx", settings.n_ctx, 1, kMostCells);
    check_range("n_batch", settings.n_batch, 1, settings.n_ctx);
    check_range("n_seq", settings.n_seq, 1, std::min<int64_t>(settings.n_batch, llama_max_parallel_sequences()));
    check_range("n_outputs", settings.n_outputs, settings.n_seq, settings.n_batch);
    if (settings.split && (settings.embeddings || settings.n_ctx % settings.n_seq != 0)) {
        throw std::invalid_argument("a split cache is not for embeddings, and needs an n_ctx that n_seq divides");
    }

    llama_context_params params = llama_context_default_params();
    params.n_ctx = settings.n_ctx;
    // Upstream never cuts a batch for its size, so a run that is alone in one of ours is computed together.
    params.n_batch = params.n_ubatch = settings.n_batch;
    params.n_seq_max = settings.n_seq;
    params.n_outputs_max = settings.embeddings ? settings.n_batch : settings.n_outputs;
    params.embeddings = settings.embeddings;
    if (settings.embeddings && settings.ranks) {
        params.pooling_type = LLAMA_POOLING_TYPE_RANK;
    } else if (settings.embeddings && !has_pooling(model)) {
        params.pooling_type = LLAMA_POOLING_TYPE_MEAN;
    }
    params.type_k = params.type_v = cache_type_named(settings.cache_type);
    if (const std::optional<bool> flash = settings.flash_attention) {
        params.flash_attn_type = *flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    }
    params.op_offload = settings.borrows_gpu;
    params.kv_unified = !settings.split;
    // With the patch that keeps their cells, this lets sliding-window models resume from any prefix.
    params.swa_full = true;
    params.no_perf = true;
    return params;
}

}  // namespace

Context::Context(std::shared_ptr<Model> model, const ContextSettings& settings, std::shared_ptr<Threads> threads)
    : model_(std::move(model)),
      n_seq_(settings.n_seq),
      n_outputs_(settings.n_outputs),
      embeddings_(settings.embeddings),
      split_(settings.split),
      threads_(std::move(threads)) {
    llama_context_params params = parameters(*model_, settings);
    params.n_threads = params.n_threads_batch = threads_->count;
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
    llama_attach_threadpool(context_.get(), threads_->pool(), threads_->pool());
}

Context::~Context() {
    // In a forked child, the threads that a back end would wait for are gone.
    if (threads_->are_gone()) {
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
    if (model_->dry_run() || threads_->are_gone()) {
        throw std::invalid_argument("a context of a dry run, or one inherited through fork, cannot compute");
    }
    if (llama_model_has_encoder(model_->get()) && llama_model_has_decoder(model_->get())) {
        throw std::invalid_argument("encoder-decoder models are not supported");
    }
    std::scoped_lock lock(mutex_, threads_->mutex);
    const GraphsFor graphs(model_->gpus().empty());
    finish();
    clear_errors();
    has_logits_.clear();
    fill(batch);
    // It is one flag for all rows, which is why an image has its batch to itself.
    llama_set_causal_attn(context_.get(), causal_ && !(batch.image && batch.image->rows->tile.both_ways));
    queued_ = true;
    // A GPU does not ask the abort callback.
    const int32_t status = interrupted_ ? 2 : llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get());
    if (status == 1) {
        return false;
    }
    if (status == 2) {
        throw std::runtime_error("the batch was interrupted");
    }
    if (status != 0) {
        throw_logged("llama.cpp failed with status " + std::to_string(status));
    }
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

void Context::finish() {
    if (std::exchange(queued_, false)) {
        llama_synchronize(context_.get());
        // The CPU counts its nodes one by one. Of a GPU's, all that is known is that they are done.
        computed_nodes_.fetch_add(1, std::memory_order_relaxed);
    }
}

void Context::wait() {
    std::lock_guard lock(mutex_);
    finish();
}

bool Context::lists_cells() const { return context_->get_cparams().fused_kv_rows; }

int64_t Context::reused_graphs() {
    std::lock_guard lock(mutex_);
    return llama_perf_context(context_.get()).n_reused;
}

const float* Context::logits(int64_t row) {
    finish();
    Guard guard;
    const bool computed = row >= 0 && row < static_cast<int64_t>(has_logits_.size()) && has_logits_[row];
    const float* logits = computed ? llama_get_logits_ith(context_.get(), row) : nullptr;
    if (!logits) {
        throw std::invalid_argument("row " + std::to_string(row) + " of the last batch has no logits");
    }
    return logits;
}

void Context::copy_logits(int64_t row, std::vector<float>& out) {
    std::lock_guard lock(mutex_);
    const float* values = logits(row);
    out.assign(values, values + n_vocab());
}

void Context::read_logits(const std::vector<int64_t>& rows, const std::function<void(size_t, const float*)>& reader) {
    std::lock_guard lock(mutex_);
    std::vector<const float*> values;
    for (const int64_t row : rows) {
        values.push_back(logits(row));
    }
    const int threads = std::min(rows.size() / kRowsForEachThread, kMostReadingThreads);
    threads_->share(rows.size(), threads, [&](size_t index) { reader(index, values[index]); });
}

std::vector<float> Context::embedding(llama_seq_id sequence) {
    std::lock_guard lock(mutex_);
    check_sequence(sequence);
    finish();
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

}  // namespace ollama_native
