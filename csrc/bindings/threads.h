// Compute threads. They spin between graphs, so contexts that take turns on the same cores must share them.
#pragma once

#include <functional>
#include <mutex>

#include "ggml-cpu.h"

namespace ollama_native {

class Threads {
  public:
    explicit Threads(int count);
    ~Threads();
    Threads(const Threads&) = delete;
    Threads& operator=(const Threads&) = delete;

    // Started by the first call, so that a dry run has none.
    ggml_threadpool* pool();
    // Whether this process is a fork of the one that made them, and so has none of them.
    bool are_gone() const;
    // Calls `task`, which must not throw, with each number below `tasks`, on up to `most` threads.
    void share(size_t tasks, int most, const std::function<void(size_t)>& task);

    const int count;
    std::mutex mutex;  // held while a graph runs

  private:
    const long process_id_;
    ggml_threadpool* pool_ = nullptr;
};

}  // namespace ollama_native
