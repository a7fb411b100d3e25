// Attention over a half-float cache, for any instruction set.
//
// All queries that read one head of the cache, whether they are tokens or grouped heads, form the rows of two small
// float products for each tile of columns. A tile is widened and transposed once for all of them.
//
// One token and many take the same steps. A score is summed in order of dimension and an output in order of column,
// and the running maximum is a whole power of two, so rescaling by it rounds nothing. A row's result therefore does
// not depend on the other rows, nor on masked columns between its own.
#pragma once

#include <cmath>
#include <cstring>

#include "exponent.h"
#include "kernels.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

// With heads 64 wide, a tile of keys or values takes 16 KiB: half of the smallest L1 cache.
constexpr int64_t kTileColumns = 64;
constexpr int kTileRows = 6;
constexpr uint16_t kHiddenHalf = 0xFC00;  // minus infinity

template <class Isa>
int64_t whole_vectors(int64_t width) {
    return (width + Isa::kLanes - 1) / Isa::kLanes * Isa::kLanes;
}

// Where the vector for dimension `i` of a head starts. If the head ends inside it, it overlaps the one before.
template <class Isa>
ALWAYS_INLINE int64_t vector_start(int64_t i, int64_t width) {
    return smaller<int64_t>(i, width - Isa::kLanes);
}

template <class Isa>
size_t attention_scratch(int64_t key_width, int64_t value_width) {
    return kTileColumns * (key_width + kTileRows) + (kTileColumns + kAttentionRows) * whole_vectors<Isa>(value_width);
}

// A column that a row does not see still enters its sums, masked or with a weight of zero. If another sequence had
// overflowed there, that would make a NaN.
template <class Isa>
ALWAYS_INLINE typename Isa::Floats finite(typename Isa::Floats x) {
    return Isa::max(Isa::min(x, Isa::splat(1e30f)), Isa::splat(-1e30f));
}

// out[r][column...] (+)= left[r][k] * right[k][column...], summed over k in order, for kVectors vectors of columns.
template <class Isa, int kRows, int kVectors, bool kAdd>
ALWAYS_INLINE void product_tile(const float* const* left, const float* right, int64_t depth, int64_t columns,
                                float* const* out, int64_t column) {
    typename Isa::Floats sums[kRows][kVectors];
    const float* rows[kRows];
    unroll<kRows>([&](auto r) INLINED {
        rows[r] = left[r];
        unroll<kVectors>(
            [&](auto v) INLINED { sums[r][v] = kAdd ? Isa::load(out[r] + column + v * Isa::kLanes) : Isa::splat(0); });
    });
    right += column;
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k, right += columns) {
        typename Isa::Floats line[kVectors];
        unroll<kVectors>([&](auto v) INLINED { line[v] = Isa::load(right + v * Isa::kLanes); });
        unroll<kRows>([&](auto r) INLINED {
            const auto factor = Isa::splat(rows[r][k]);
            unroll<kVectors>([&](auto v) INLINED { sums[r][v] = Isa::fma(factor, line[v], sums[r][v]); });
        });
    }
    unroll<kRows>([&](auto r) INLINED {
        unroll<kVectors>([&](auto v) INLINED { Isa::store(out[r] + column + v * Isa::kLanes, sums[r][v]); });
    });
}

template <class Isa, int kRows, bool kAdd>
__attribute__((noinline)) void product(const float* const* left, const float* right, int64_t depth, int64_t columns,
                                       float* const* out) {
    // Fewer rows take more columns at once, so that there are always enough sums to keep the multipliers busy.
    constexpr int kFits = Isa::kSumRegisters / kRows;
    constexpr int kVectors = kFits >= 8 && Isa::kLanes == 8 ? 8 : kFits >= 4 ? 4 : 2;
    int64_t column = 0;
    for (; column + kVectors * Isa::kLanes <= columns; column += kVectors * Isa::kLanes) {
        product_tile<Isa, kRows, kVectors, kAdd>(left, right, depth, columns, out, column);
    }
    for (; column < columns; column += Isa::kLanes) {
        product_tile<Isa, kRows, 1, kAdd>(left, right, depth, columns, out, column);
    }
}

template <class Isa>
class AttentionPass {
  public:
    explicit AttentionPass(const Attention& attention)
        : job_(attention),
          value_width_(whole_vectors<Isa>(job_.value_width)),
          keys_(job_.scratch),
          values_(keys_ + kTileColumns * job_.key_width),
          scores_(values_ + kTileColumns * value_width_),
          outputs_(scores_ + kTileColumns * kTileRows) {}

    void run() {
        std::memset(outputs_, 0, job_.rows * value_width_ * sizeof(float));
        for (int64_t row = 0; row < job_.rows; ++row) {
            // A sink is a column without a value, seen before all others.
            const float sink = job_.queries[row].sink ? *job_.queries[row].sink * kLog2E : -INFINITY;
            maximum_[row] = __builtin_ceilf(sink);
            total_[row] = typename Isa::Doubles{sink == -INFINITY ? 0.0 : __builtin_exp2(sink - maximum_[row])};
        }
        for (int64_t first = 0; first < job_.columns; first += kTileColumns) {
            if (const uint64_t visible = find_rows(first)) {
                load_tile(first, visible);
                for (int64_t done = 0; done < active_count_; done += kTileRows) {
                    with_constant<kTileRows>(smaller<int64_t>(kTileRows, active_count_ - done),
                                             [&](auto rows) { this->template add_tile<rows>(active_ + done, first); });
                }
            }
        }
        for (int64_t row = 0; row < job_.rows; ++row) {
            const float total = static_cast<float>(Isa::sum(total_[row]));
            const auto inverse = Isa::splat(total == 0 ? 0.0f : 1.0f / total);
            for (int64_t i = 0; i < job_.value_width; i += Isa::kLanes) {
                Isa::store(job_.queries[row].out + vector_start<Isa>(i, job_.value_width),
                           Isa::load(outputs_ + row * value_width_ + i) * inverse);
            }
        }
    }

  private:
    // A row's mask over a whole tile. Where the columns end first, it is written into `spare`.
    ALWAYS_INLINE const uint16_t* tile_mask(int64_t row, int64_t first, uint16_t (&spare)[kTileColumns]) const {
        static constexpr uint16_t kAllVisible[kTileColumns] = {};
        const uint16_t* mask = job_.queries[row].mask;
        if (first + kTileColumns <= job_.columns) {
            return mask ? mask + first : kAllVisible;
        }
        for (int64_t i = 0; i < kTileColumns; ++i) {
            spare[i] = first + i >= job_.columns ? kHiddenHalf : mask ? mask[first + i] : 0;
        }
        return spare;
    }

    // Lists the rows that see any of this tile, and returns a bit for each column that any row sees.
    uint64_t find_rows(int64_t first) {
        uint64_t any = 0;
        uint64_t visible = 0;
        bool is_open = false;
        active_count_ = 0;
        for (int64_t row = 0; row < job_.rows; ++row) {
            if (row == 0 || job_.queries[row].mask != job_.queries[row - 1].mask) {
                uint16_t spare[kTileColumns];
                const uint16_t* mask = tile_mask(row, first, spare);
                visible = ~Isa::halves_equal(mask, kHiddenHalf);
                is_open = !~Isa::halves_equal(mask, 0);
                // There are more rows of masks than the hardware follows.
                prefetch(reinterpret_cast<uintptr_t>(mask) + sizeof(spare), kTileColumns);
            }
            is_open_[row] = is_open;
            if (visible) {
                active_[active_count_++] = row;
                any |= visible;
            }
        }
        return any;
    }

    int64_t cell(int64_t column) const {
        return column >= job_.columns ? -1 : job_.cells ? job_.cells[column] : column;
    }

    static void prefetch(uintptr_t halves, int64_t count) {
        for (int64_t offset = 0; offset < 2 * count; offset += 64) {
            __builtin_prefetch(reinterpret_cast<const void*>(halves + offset), 0, 2);
        }
    }

    // Widens the tile's values as they lie and its keys transposed. Hidden cells may hold anything, and are not read.
    void load_tile(int64_t first, uint64_t visible) {
        depth_ = kTileColumns - __builtin_clzll(visible);
        for (int64_t base = 0; base < kTileColumns; base += Isa::kLanes) {
            const uint16_t* keys[Isa::kLanes];
            for (int64_t lane = 0; lane < Isa::kLanes; ++lane) {
                const int64_t column = base + lane;
                // A head's cells lie a whole token apart, too far for the hardware to see a pattern.
                if (const int64_t ahead = cell(first + column + 16); ahead >= 0) {
                    prefetch(reinterpret_cast<uintptr_t>(job_.keys + ahead * job_.key_stride), job_.key_width);
                    prefetch(reinterpret_cast<uintptr_t>(job_.values + ahead * job_.value_stride), job_.value_width);
                }
                const int64_t index = visible >> column & 1 ? cell(first + column) : -1;
                keys[lane] =
                    index < 0 ? nullptr : reinterpret_cast<const uint16_t*>(job_.keys + index * job_.key_stride);
                const auto* value =
                    index < 0 ? nullptr : reinterpret_cast<const uint16_t*>(job_.values + index * job_.value_stride);
                for (int64_t i = 0; i < job_.value_width; i += Isa::kLanes) {
                    const int64_t start = vector_start<Isa>(i, job_.value_width);
                    Isa::store(values_ + column * value_width_ + i,
                               value ? finite<Isa>(Isa::load_halves(value + start)) : Isa::splat(0));
                }
            }
            for (int64_t done = 0; done < job_.key_width; done += Isa::kLanes) {
                const int64_t i = vector_start<Isa>(done, job_.key_width);
                typename Isa::Floats square[Isa::kLanes];
                unroll<Isa::kLanes>([&](auto lane) INLINED {
                    square[lane] = keys[lane] ? Isa::load_halves(keys[lane] + i) : Isa::splat(0);
                });
                Isa::transpose(square);
                unroll<Isa::kLanes>(
                    [&](auto lane) INLINED { Isa::store(keys_ + (i + lane) * kTileColumns + base, square[lane]); });
            }
        }
    }

    template <int kRows>
    void add_tile(const int64_t* rows, int64_t first) {
        const float* queries[kRows];
        float* scores[kRows];
        float* outputs[kRows];
        for (int r = 0; r < kRows; ++r) {
            queries[r] = job_.queries[rows[r]].query;
            scores[r] = scores_ + r * kTileColumns;
            outputs[r] = outputs_ + rows[r] * value_width_;
        }
        product<Isa, kRows, false>(queries, keys_, job_.key_width, kTileColumns, scores);
        weigh(rows, kRows, first);
        product<Isa, kRows, true>(scores, values_, depth_, value_width_, outputs);
    }

    using Tile = typename Isa::Floats[kTileColumns / Isa::kLanes];
    static constexpr int kVectors = kTileColumns / Isa::kLanes;

    // Turns scores into weights relative to each row's running maximum. The loops are short and their rounds
    // independent, so that the processor overlaps one row's long chain of steps with the next one's.
    __attribute__((noinline)) void weigh(const int64_t* rows, int count, int64_t first) {
        auto* const tiles = reinterpret_cast<Tile*>(scores_);
        for (int r = 0; r < count; ++r) {
            const auto largest = make_logits(rows[r], first, tiles[r]);
            if (Isa::any_greater(largest, Isa::splat(maximum_[rows[r]]))) {
                raise_maximum(rows[r], __builtin_ceilf(Isa::largest(largest)));
            }
        }
        for (int r = 0; r < count; ++r) {
            const auto maximum = Isa::splat(maximum_[rows[r]]);
            unroll<kVectors>([&](auto v) INLINED { tiles[r][v] = exp2_below<Isa>(tiles[r][v], maximum); });
        }
        for (int r = 0; r < count; ++r) {
            // Which lane a column falls in depends on the other rows. In doubles, that order is lost in the last
            // rounding.
            total_[rows[r]] += Isa::add_as_doubles(tiles[r]);
        }
    }

    // Scales, caps and masks a row's scores, in base 2. Returns the largest of each lane.
    ALWAYS_INLINE typename Isa::Floats make_logits(int64_t row, int64_t first, Tile& scores) const {
        const float softcap = job_.softcap;
        const auto scale = Isa::splat(softcap != 0 ? job_.scale / softcap : job_.scale * kLog2E);
        Tile logits;
        unroll<kVectors>([&](auto v) INLINED { logits[v] = finite<Isa>(scores[v] * scale); });
        if (softcap != 0) {
            unroll<kVectors>([&](auto v) INLINED { logits[v] = tanh<Isa>(logits[v]) * Isa::splat(softcap * kLog2E); });
        }
        if (!is_open_[row]) {
            uint16_t spare[kTileColumns];
            const uint16_t* mask = tile_mask(row, first, spare);
            unroll<kVectors>([&](auto v) INLINED {
                logits[v] = Isa::fma(Isa::load_halves(mask + v * Isa::kLanes), Isa::splat(kLog2E), logits[v]);
            });
        }
        auto largest = logits[0];
        unroll<kVectors>([&](auto v) INLINED {
            scores[v] = logits[v];
            largest = v == 0 ? largest : Isa::max(largest, logits[v]);
        });
        return largest;
    }

    // Rescales what the row has summed so far.
    ALWAYS_INLINE void raise_maximum(int64_t row, float maximum) {
        const float fall = maximum_[row] - maximum;
        const auto factor = Isa::times_power_of_two(Isa::splat(fall < -80 ? 0 : 1), Isa::splat(fall < -80 ? 0 : fall));
        float* const output = outputs_ + row * value_width_;
        for (int64_t i = 0; i < value_width_; i += Isa::kLanes) {
            Isa::store(output + i, Isa::load(output + i) * factor);
        }
        total_[row] *= static_cast<double>(factor[0]);
        maximum_[row] = maximum;
    }

    const Attention& job_;
    const int64_t value_width_;                    // in whole vectors
    float* const keys_;                            // [key_width][kTileColumns]
    float* const values_;                          // [kTileColumns][value_width]
    float* const scores_;                          // [kTileRows][kTileColumns]
    float* const outputs_;                         // [rows][value_width]
    float maximum_[kAttentionRows];                // of the logits in base 2, rounded up
    typename Isa::Doubles total_[kAttentionRows];  // of the weights, spread over the lanes
    bool is_open_[kAttentionRows];                 // whether its mask is zero all over the tile
    int64_t active_[kAttentionRows];
    int64_t active_count_ = 0;
    int64_t depth_ = 0;  // the tile's columns, up to the last visible one
};

template <class Isa>
void attend(const Attention& attention) {
    AttentionPass<Isa>(attention).run();
}

}  // namespace
}  // namespace ollama_native::kernels
