// `Context`, and what it takes and gives, as Python sees them.
#include <variant>

#include "bindings.h"
#include "context.h"
#include "guard.h"

namespace ollama_native {
namespace {

constexpr char kAlone[] = "the rows of an image need a batch of their own";

}  // namespace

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
                         bool embeddings, bool ranks, std::string cache_type, std::optional<bool> flash_attention,
                         bool split, bool borrows_gpu) {
                 const int* count = std::get_if<int>(&threads);
                 auto shared = count ? std::make_shared<Threads>(*count) : std::get<1>(threads);
                 const ContextSettings settings{n_ctx,      n_batch,    n_seq,      n_outputs.value_or(n_seq),
                                                embeddings, ranks,      cache_type, flash_attention,
                                                split,      borrows_gpu};
                 return make_without_gil<Context>(std::move(model), settings, std::move(shared));
             }),
             "model"_a.none(false), py::kw_only(), "n_ctx"_a, "n_batch"_a, "n_seq"_a, "threads"_a.none(false),
             "n_outputs"_a = py::none(), "embeddings"_a = false, "ranks"_a = false, "cache_type"_a = "f16",
             "flash_attention"_a = py::none(), "split"_a = false, "borrows_gpu"_a = true,
             "`threads` is a number, or those of another context. A batch has logits for at most `n_outputs` rows, by "
             "default one for each sequence. With `ranks`, an embedding is the output of the model's classifier. "
             "With `split`, each sequence has an equal part of the cells to itself. With `borrows_gpu`, weights that "
             "the CPU holds as stored are copied to a GPU for each large batch.")
        .def_property_readonly("n_ctx", &Context::n_ctx)
        .def_property_readonly("n_batch", &Context::n_batch)
        .def_property_readonly("n_seq", &Context::n_seq)
        .def_property_readonly("n_outputs", &Context::n_outputs)
        .def_property_readonly("on_gpu", &Context::on_gpu, "Whether a GPU computes any of the layers.")
        .def_property_readonly("is_split", &Context::is_split)
        .def_property_readonly(
            "lists_cells", &Context::lists_cells,
            "Whether every device can attend to a list of cells, and so leave out the rest of the pool.")
        .def("reused_graphs", &Context::reused_graphs, WithoutGil(),
             "How often llama.cpp has run the last graph again, instead of building one.")
        .def_property_readonly("threads", &Context::threads)
        .def(
            "process",
            // By value, because another thread may add to the batch once the GIL is released.
            [](Context& self, Batch batch) {
                ReleasedGil released;
                return self.process(batch);
            },
            "batch"_a,
            "Evaluate a batch. Returns False, with nothing changed, if the cache has no room for it.\n\n"
            "A GPU may still be at work afterwards. All that needs the results waits for them.")
        .def("wait", &Context::wait, WithoutGil(), "Return once the last batch has been computed.")
        .def("interrupt", &Context::interrupt, "Make the running batch and all later ones fail. For shutting down.")
        .def_static("computed_nodes", &Context::computed_nodes,
                    "Graph nodes that all contexts have computed on the CPU, and one more for each finished "
                    "batch.\n\nIt tells a slow batch from a hung one.")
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
        .def("copy", &Context::copy, "source"_a, "target"_a, WithoutGil(),
             "Make `target` share all cells of `source`, or in a split cache copy them.")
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
