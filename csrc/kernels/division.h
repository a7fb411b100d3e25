// How a product and an attention are cut into tasks. A thread takes the next task when it has finished one.
#pragma once

#include <algorithm>

#include "kernels.h"

namespace ollama_native::kernels {

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Range {
    int64_t begin, end;
    int64_t size() const { return end - begin; }
};

// Part `index` of `count` items cut into `parts` runs whose lengths differ by at most one.
inline Range share(int64_t count, int64_t index, int64_t parts) {
    return {count * index / parts, count * (index + 1) / parts};
}

// So many for each thread bound how long the others wait for a slow core at the end.
constexpr int64_t kTasksPerThread = 8;

// Up to this many groups of tokens, reading the weights from memory takes about as long as multiplying them.
constexpr int64_t kStreamingGroups = 4;

class ProductTasks {
  public:
    ProductTasks(int64_t panels, int64_t groups, int64_t threads) : panels_(panels), groups_(groups) {
        if (streams()) {
            row_parts_ = threads;
            return;
        }
        // Tokens are divided too only when there are too few panels, since that reads the weights again.
        const int64_t wanted = kTasksPerThread * threads;
        row_parts_ = std::min(panels, wanted);
        token_parts_ = std::min(divide_up(groups, kStreamingGroups), divide_up(wanted, row_parts_));
    }

    // Then there is one task for each thread, because one long run streams best.
    bool streams() const { return groups_ <= kStreamingGroups; }
    int64_t count() const { return row_parts_ * token_parts_; }
    Range panels(int64_t task) const { return share(panels_, task % row_parts_, row_parts_); }
    Range groups(int64_t task) const { return share(groups_, task / row_parts_, token_parts_); }

  private:
    int64_t panels_, groups_, row_parts_, token_parts_ = 1;
};

// Each head of the cache is read by so many rows. A row is never cut, as that would change the order of its sums.
class AttentionTasks {
  public:
    AttentionTasks(int64_t heads, int64_t rows, int64_t threads) : heads_(heads), rows_(rows) {
        const int64_t threads_per_head = divide_up(threads, heads);
        parts_ = std::min(rows, divide_up(rows, kAttentionRows * threads_per_head) * threads_per_head);
    }

    int64_t count() const { return heads_ * parts_; }
    int64_t head(int64_t task) const { return task % heads_; }
    // The last tokens see the most columns, so they go first and the short tasks fill the gaps at the end.
    Range rows(int64_t task) const { return share(rows_, parts_ - 1 - task / heads_, parts_); }

  private:
    int64_t heads_, rows_, parts_;
};

}  // namespace ollama_native::kernels
