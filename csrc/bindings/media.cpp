#include "media.h"

#include "backends.h"
#include "bindings.h"
#include "guard.h"
#include "llama-ext.h"

#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif

// In our patch to mtmd.
bool ollama_native_same_pixels(const mtmd_input_chunk* a, const mtmd_input_chunk* b);

namespace ollama_native {
namespace {

// Upstream counts an image's bytes in 32 bits.
constexpr int64_t kMostPixels = 1 << 26;
constexpr double kLongestTurnS = 1e6;

mtmd_context_params parameters(const ProjectorSettings& settings) {
    cpu();  // Throws without a back end, on which upstream would abort.
    check_range("threads", settings.threads, 1, GGML_MAX_N_THREADS);
    mtmd_context_params params = mtmd_context_params_default();
    params.use_gpu = settings.gpu.has_value();
    params.device = settings.gpu ? gpu_named(*settings.gpu) : nullptr;
    params.print_timings = false;
    params.n_threads = settings.threads;
    params.image_min_tokens = settings.least_rows;
    params.image_max_tokens = settings.most_rows;
    if (settings.flash_attention) {
        params.flash_attn_type =
            *settings.flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    }
    // It computes nothing, but finds out whether the device has flash attention, and reserves the buffers.
    params.warmup = true;
    return params;
}

struct ProjectorNeeds {
    std::map<std::string, size_t> bytes;
    int most_rows;
    bool both_ways;
};

ProjectorNeeds measure_projector(const std::filesystem::path& path, const ProjectorSettings& settings) {
    // Upstream swaps its logger while it measures.
    static std::mutex mutex;
    std::lock_guard lock(mutex);
    Guard guard;
    const mtmd_memory_usage usage = mtmd_get_memory_usage(path.u8string().c_str(), parameters(settings));
    if (usage.image_max_tokens <= 0) {
        throw_logged("it has no encoder for images");
    }
    ProjectorNeeds needs{{}, usage.image_max_tokens, usage.use_non_causal};
    for (const auto& [device, bytes] : usage.backend_mem_usage) {
        const bool is_cpu = !device || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU;
        needs.bytes[is_cpu ? "CPU" : ggml_backend_dev_name(device)] += bytes;
    }
    return needs;
}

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

Projector::Projector(const std::filesystem::path& path, std::shared_ptr<Model> model, const ProjectorSettings& settings)
    : model_(std::move(model)), process_id_(getpid()) {
    mtmd_context_params params = parameters(settings);
    params.cb_eval = Encoding::on_node;
    params.cb_eval_user_data = this;
    Guard guard;
    context_.reset(mtmd_init_from_file(path.u8string().c_str(), model_->get(), params));
    if (!context_ || !mtmd_support_vision(context_.get())) {
        throw_logged("it has no encoder for images");
    }
    // Upstream goes on without its compute buffers, and would fail at each image.
    if (const std::string error = logged_error(); error.find("allocat") != std::string::npos) {
        throw std::runtime_error(error);
    }
}

Projector::~Projector() {
    // In a forked child, the threads that its pool would wait for are gone.
    if (getpid() != process_id_) {
        (void)context_.release();
    }
}

std::vector<Projector::Part> Projector::lay_out(int64_t width, int64_t height,
                                                std::optional<std::string_view> rgb) const {
    check_range("an image's width", width, 1, kMostPixels);
    check_range("an image's height", height, 1, kMostPixels / width);
    if (rgb) {
        check_range("the number of an image's bytes", rgb->size(), 3 * width * height, 3 * width * height);
    }
    Guard guard;
    const mtmd::bitmap bitmap(width, height, rgb ? reinterpret_cast<const unsigned char*>(rgb->data()) : nullptr);
    const mtmd_input_part part{nullptr, bitmap.ptr.get()}, *parts = &part;
    const mtmd::input_chunks chunks(mtmd_input_chunks_init());
    if (mtmd_tokenize_from_parts(context_.get(), chunks.ptr.get(), &parts, 1, false) != 0) {
        throw_logged("the image could not be prepared");
    }
    std::vector<Part> laid_out;
    for (size_t i = 0; i < chunks.size(); ++i) {
        if (mtmd_input_chunk_get_type(chunks[i]) == MTMD_INPUT_CHUNK_TYPE_TEXT) {
            size_t count = 0;
            const llama_token* tokens = mtmd_input_chunk_get_tokens_text(chunks[i], &count);
            laid_out.emplace_back(std::vector<llama_token>(tokens, tokens + count));
            continue;
        }
        Tile tile{mtmd::input_chunk_ptr(mtmd_input_chunk_copy(chunks[i])),
                  mtmd_decode_use_non_causal(context_.get(), chunks[i])};
        check_range("the number of a tile's positions", tile.positions(), 1, tile.rows());
        laid_out.emplace_back(std::make_shared<Tile>(std::move(tile)));
    }
    return laid_out;
}

Encoding::Encoding(std::shared_ptr<Projector> projector, std::shared_ptr<Tile> tile)
    : projector_(std::move(projector)), tile_(std::move(tile)) {}

Encoding::~Encoding() {
    if (!thread_ || getpid() != projector_->process_id_) {
        (void)thread_.release();
        return;
    }
    {
        std::lock_guard lock(mutex_);
        abandoned_ = running_ = true;
    }
    changed_.notify_all();
    thread_->join();
}

std::shared_ptr<Rows> Encoding::advance(double seconds) {
    if (!(seconds >= 0) || getpid() != projector_->process_id_) {
        throw std::invalid_argument("a turn must not be negative, nor its projector inherited through fork");
    }
    std::unique_lock lock(mutex_);
    if (!thread_) {
        if (Encoding* none = nullptr; !projector_->encoding_.compare_exchange_strong(none, this)) {
            throw std::invalid_argument("the projector is busy with another encoding");
        }
        try {
            thread_ = std::make_unique<std::thread>(&Encoding::run, this);
        } catch (...) {
            projector_->encoding_ = nullptr;
            throw;
        }
    }
    const std::chrono::duration<double> turn(std::min(seconds, kLongestTurnS));
    deadline_ = std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::microseconds>(turn);
    running_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return !running_ || ended_; });
    if (failure_) {
        std::rethrow_exception(failure_);
    }
    return rows_;
}

void Encoding::run() {
    std::shared_ptr<Rows> rows;
    std::exception_ptr failure;
    try {
        mtmd_context* context = projector_->context_.get();
        if (mtmd_encode_chunk(context, tile_->chunk.get()) != 0) {
            throw_logged("the image could not be encoded");
        }
        const float* values = mtmd_get_output_embd(context);
        const size_t count = tile_->rows() * llama_model_n_embd_inp(projector_->model_->get());
        Tile counted{mtmd::input_chunk_ptr(mtmd_input_chunk_get_placeholder(tile_->chunk.get())), tile_->both_ways};
        rows = std::make_shared<Rows>(Rows{projector_->model_, std::move(counted), {values, values + count}});
    } catch (...) {
        failure = std::current_exception();
    }
    projector_->encoding_ = nullptr;
    std::lock_guard lock(mutex_);
    rows_ = std::move(rows);
    failure_ = failure;
    ended_ = true;
    changed_.notify_all();
}

bool Encoding::on_node(ggml_tensor* node, bool asks, void* projector) {
    Encoding* encoding = static_cast<Projector*>(projector)->encoding_;
    if (asks) {
        // Each layer has one, and no run of nodes that a back end fuses goes past it.
        return encoding && (node->op == GGML_OP_FLASH_ATTN_EXT || node->op == GGML_OP_SOFT_MAX);
    }
    return encoding->take_turn();
}

bool Encoding::take_turn() {
    std::unique_lock lock(mutex_);
    if (!abandoned_ && std::chrono::steady_clock::now() >= deadline_) {
        running_ = false;
        changed_.notify_all();
        changed_.wait(lock, [&] { return running_; });
    }
    return !abandoned_;
}

void bind_media(py::module_& module) {
    module.def("projector_inputs", projector_inputs, "path"_a, WithoutGil(),
               "Which of 'vision' and 'audio' a projector file encodes; empty for any other file.");

    py::class_<ProjectorNeeds>(module, "ProjectorNeeds")
        .def_readonly("bytes", &ProjectorNeeds::bytes, "Of weights and compute buffers, by device name.")
        .def_readonly("most_rows", &ProjectorNeeds::most_rows, "Of one tile.")
        .def_readonly("both_ways", &ProjectorNeeds::both_ways);
    module.def(
        "measure_projector",
        [](const std::filesystem::path& path, int least_rows, int most_rows, std::optional<bool> flash_attention,
           std::optional<std::string> gpu) {
            return measure_projector(path, {1, least_rows, most_rows, flash_attention, gpu});
        },
        "path"_a, py::kw_only(), "least_rows"_a = -1, "most_rows"_a = -1, "flash_attention"_a = py::none(),
        "gpu"_a = py::none(), WithoutGil(), "What a `Projector` with these arguments would take. No weight is read.");

    py::class_<Tile, std::shared_ptr<Tile>>(module, "Tile", "An image, or one tile of it, as the encoder takes it.")
        .def_property_readonly("rows", &Tile::rows, "Each fills a cell of the cache.")
        .def_property_readonly("positions", &Tile::positions, "How far the rows advance the position.")
        .def_readonly("both_ways", &Tile::both_ways, "Whether the rows attend to each other.")
        .def(
            "has_same_pixels",
            [](const Tile& self, const Tile& other) {
                return ollama_native_same_pixels(self.chunk.get(), other.chunk.get());
            },
            "other"_a);

    py::class_<Rows, std::shared_ptr<Rows>>(module, "Rows", "What the encoder made of a tile.")
        .def_property_readonly("size_bytes", [](const Rows& self) { return self.values.size() * sizeof(float); })
        .def("values", [](const Rows& self) {
            return Array<float>({static_cast<size_t>(self.tile.rows()), self.width()}, self.values.data());
        });

    py::class_<Projector, std::shared_ptr<Projector>>(
        module, "Projector", "The image encoder of a model, on the CPU or on the `gpu` of that name.")
        .def(py::init([](const std::filesystem::path& path, std::shared_ptr<Model> model, int threads, int least_rows,
                         int most_rows, std::optional<bool> flash_attention, std::optional<std::string> gpu) {
                 return make_without_gil<Projector>(
                     path, std::move(model), ProjectorSettings{threads, least_rows, most_rows, flash_attention, gpu});
             }),
             "path"_a, "model"_a.none(false), py::kw_only(), "threads"_a, "least_rows"_a = -1, "most_rows"_a = -1,
             "flash_attention"_a = py::none(), "gpu"_a = py::none(),
             "A model that resizes images gives each so many rows, if they are set.")
        .def(
            "lay_out",
            [](const Projector& self, int64_t width, int64_t height, std::optional<py::bytes> rgb) {
                const auto view = rgb ? std::optional<std::string_view>(*rgb) : std::nullopt;
                ReleasedGil released;
                return self.lay_out(width, height, view);
            },
            "width"_a, "height"_a, "rgb"_a = py::none(),
            "The tiles of an image, and the tokens around them. Without `rgb`, the tiles cannot be encoded.");

    py::class_<Encoding, std::shared_ptr<Encoding>>(
        module, "Encoding", "Encodes a tile in turns. A projector does one at a time, until it ends or is dropped.")
        .def(py::init([](std::shared_ptr<Projector> projector, std::shared_ptr<Tile> tile) {
                 return make_without_gil<Encoding>(std::move(projector), std::move(tile));
             }),
             "projector"_a.none(false), "tile"_a.none(false))
        .def(
            "advance",
            [](Encoding& self, double seconds) -> std::optional<std::shared_ptr<Rows>> {
                const std::shared_ptr<Rows> rows = self.advance(seconds);
                return rows ? std::optional(rows) : std::nullopt;
            },
            "seconds"_a, WithoutGil(), "Go on until the first layer that ends after `seconds`. None if more are left.");
}

}  // namespace ollama_native
