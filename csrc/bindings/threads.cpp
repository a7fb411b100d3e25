#include "threads.h"

#include <algorithm>
#include <atomic>

#include "backends.h"
#include "ggml-cpp.h"
#include "guard.h"

#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif

namespace ollama_native {
namespace {

struct Tasks {
    const std::function<void(size_t)>& task;
    const size_t count;
    std::atomic<size_t> next{0};
};

void take_tasks(ggml_tensor*, int, int, void* data) {
    Tasks& tasks = *static_cast<Tasks*>(data);
    for (size_t index = tasks.next++; index < tasks.count; index = tasks.next++) {
        tasks.task(index);
    }
}

}  // namespace

Threads::Threads(int count) : count(count), process_id_(getpid()) {
    check_range("threads", count, 1, GGML_MAX_N_THREADS);
}

Threads::~Threads() {
    // A forked child would wait for ever to join them.
    if (pool_ && !are_gone()) {
        cpu().free_threads(pool_);
    }
}

bool Threads::are_gone() const { return getpid() != process_id_; }

ggml_threadpool* Threads::pool() {
    std::lock_guard lock(mutex);
    if (!pool_) {
        // Without a pool, ggml starts its threads anew for every graph. At this level they spin for a few
        // milliseconds, which covers the gap between two steps, and then sleep.
        ggml_threadpool_params params = ggml_threadpool_params_default(count);
        params.poll = 1;
        pool_ = cpu().new_threads(&params);
    }
    return pool_;
}

void Threads::share(size_t tasks, int most, const std::function<void(size_t)>& task) {
    Tasks work{task, tasks};
    const int threads = std::min(most, count);
    if (threads < 2 || are_gone()) {
        take_tasks(nullptr, 0, 1, &work);
        return;
    }
    // The pool runs nothing but graphs, so the work is a graph of one node.
    const ggml_context_ptr context(
        ggml_init({2 * ggml_tensor_overhead() + ggml_graph_overhead_custom(2, false), nullptr, false}));
    ggml_cgraph* graph = ggml_new_graph_custom(context.get(), 2, false);
    ggml_build_forward_expand(
        graph, ggml_custom_4d(context.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, take_tasks, threads, &work));
    ggml_cplan plan = cpu().plan(graph, threads, pool());
    std::lock_guard lock(mutex);
    cpu().compute(graph, &plan);
}

}  // namespace ollama_native
