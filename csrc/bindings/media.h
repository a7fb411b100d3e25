// A model's image encoder: from pixels to the rows that stand in a prompt as its tokens do.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <variant>

#include "model.h"
#include "mtmd.h"

namespace ollama_native {

struct ProjectorSettings {
    int threads = 1;
    int least_rows = -1, most_rows = -1;  // of an image, for a model that resizes; -1 for its own bounds
    std::optional<bool> flash_attention;
    std::optional<std::string> gpu;  // unset for the CPU
};

// An image, or one tile of it, as the encoder takes it.
struct Tile {
    mtmd::input_chunk_ptr chunk;
    bool both_ways;  // its rows attend to each other

    int64_t rows() const { return mtmd_input_chunk_get_n_tokens(chunk.get()); }
    int64_t positions() const { return mtmd_input_chunk_get_n_pos(chunk.get()); }
};

// What the encoder made of a tile.
struct Rows {
    std::weak_ptr<Model> model;
    Tile tile;  // without its pixels
    std::vector<float> values;

    size_t width() const { return values.size() / tile.rows(); }
};

class Encoding;

class Projector {
  public:
    using Part = std::variant<std::vector<llama_token>, std::shared_ptr<Tile>>;

    Projector(const std::filesystem::path& path, std::shared_ptr<Model> model, const ProjectorSettings& settings);
    ~Projector();

    // Without pixels, the tiles can only be counted.
    std::vector<Part> lay_out(int64_t width, int64_t height, std::optional<std::string_view> rgb) const;

  private:
    friend class Encoding;

    std::shared_ptr<Model> model_;
    const long process_id_;
    mtmd::context_ptr context_;
    std::atomic<Encoding*> encoding_{nullptr};  // the projector has buffers for one
};

// Encodes a tile in turns. Upstream's call cannot be left half done, so it runs on a thread of its own, which waits
// between layers whenever no call of `advance` waits for it.
class Encoding {
  public:
    Encoding(std::shared_ptr<Projector> projector, std::shared_ptr<Tile> tile);
    ~Encoding();

    // Null if there is more to do.
    std::shared_ptr<Rows> advance(double seconds);
    // For ggml's scheduler, which first asks where to stop, and then whether to go on from there.
    static bool on_node(ggml_tensor* node, bool asks, void* projector);

  private:
    void run();
    bool take_turn();

    std::shared_ptr<Projector> projector_;
    std::shared_ptr<Tile> tile_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::chrono::steady_clock::time_point deadline_;
    bool running_ = false, ended_ = false, abandoned_ = false;
    std::shared_ptr<Rows> rows_;
    std::exception_ptr failure_;
    std::unique_ptr<std::thread> thread_;
};

}  // namespace ollama_native
