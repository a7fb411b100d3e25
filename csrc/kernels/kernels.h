// Our CPU kernels, as tables of plain functions. Nothing here knows about ggml's graphs or threads.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ollama_native::kernels {

// The weight types that we multiply. Another type needs a name here, a format in formats.h, an entry in kernel_set.h
// and its ggml type in ggml_weights.cpp.
enum class WeightType { q8_0, q4_0, q5_0, q4_k, q5_k, q6_k, iq4_xs, iq4_nl, mxfp4, f16, bf16, count };

// Weights are packed in panels: a few rows, interleaved so that each lane of a vector holds one row. A matrix is
// padded to whole panels with rows of zeros. No instruction set has more rows in a panel than this.
constexpr int64_t kMostPanelRows = 32;

// Activations are rounded in blocks of this many columns, and every row of weights is a whole number of them.
constexpr int64_t kBlockWidth = 32;

// Activations are quantised in groups of this many tokens, which is what one register tile takes.
constexpr int64_t kGroupTokens = 6;

// From this many groups on, weights are unpacked once for all of them. No group then lacks more than one token.
constexpr int64_t kUnpackingGroups = kGroupTokens;

// The most that one block of a row takes when it is unpacked: a byte for each weight, and two floats.
constexpr size_t kUnpackedBlockBytes = kBlockWidth + 2 * sizeof(float);

// One group of tokens times a run of panels.
struct Product {
    const uint8_t* weights;  // the first panel
    int64_t rows;            // may end inside a panel
    int64_t width;
    const uint8_t* group;
    int64_t tokens;            // 1 to kGroupTokens
    float* out[kGroupTokens];  // each token's first row
    // Memory to fetch meanwhile: from this address on, so many bytes for each block of each panel.
    uintptr_t ahead;
    size_t ahead_step;
};

// A matrix product for one weight type. Each output is summed in one order, so it does not depend on the number of
// tokens or threads, nor on the instruction set.
struct Matmul {
    int64_t panel_rows;
    // As large as in the file, but for the four bytes that a row of F16 or BF16 gains.
    size_t (*panel_bytes)(int64_t width);
    // Interleaves up to `panel_rows` consecutive rows of the file into a panel.
    void (*pack)(const uint8_t* file_rows, int64_t rows, int64_t width, uint8_t* panel);
    void (*unpack_row)(const uint8_t* panel, int64_t row, int64_t width, float* out);
    size_t (*group_bytes)(int64_t width);
    // Writes one token into its place, `slot`, in a group. Types that have the same function can share groups.
    void (*quantize)(const float* token, int64_t width, int64_t slot, uint8_t* group);
    void (*multiply)(const Product& product);
    // Null where weights are whole bytes already. `out` is aligned to 64 bytes.
    void (*unpack_panels)(const uint8_t* panels, int64_t count, int64_t width, uint8_t* out) = nullptr;
    // Takes unpacked panels, and a group that lacks at most one token.
    void (*multiply_unpacked)(const Product& product) = nullptr;
};

enum class FloatType { f32, f16, bf16 };
constexpr int kFloatTokens = 4;

// A few tokens times some rows of weights that are not packed.
struct FloatProduct {
    FloatType type;
    const uint8_t* weights;
    size_t row_bytes;
    int64_t rows;
    int64_t width;   // a multiple of KernelSet::lanes
    int64_t tokens;  // 1 to kFloatTokens
    const float* input[kFloatTokens];
    float* out[kFloatTokens];
};

// Scales a row to a mean square of one, after taking away its mean if `centred`, and applies weights and a bias.
struct Norm {
    bool centred;
    float epsilon;
    const float* weight;
    const float* bias;  // may be null
};

enum class Activation { none, silu, gelu };

// Turns pairs of a head's values: neighbours, or one from each half. Each value has a cosine, and a sine by which its
// partner is multiplied.
struct Rotation {
    bool by_halves;
    int64_t width;  // a multiple of twice KernelSet::lanes
    const float* cosines;
    const float* sines;
};

// The most query rows that share one pass over the keys. Their queries, outputs and scores stay in the L2 cache.
constexpr int64_t kAttentionRows = 192;

// One head of one token.
struct Query {
    const float* query;
    const uint16_t* mask;  // half floats, one for each column; null when all columns are visible
    const float* sink;     // an extra logit that has no value; may be null
    float* out;
};

// Attention of some queries over the half-float keys and values of one head.
struct Attention {
    const Query* queries;
    int64_t rows;  // at most kAttentionRows
    const uint8_t* keys;
    const uint8_t* values;
    size_t key_stride, value_stride;  // bytes from one cell to the next
    int64_t key_width, value_width;   // at least KernelSet::lanes
    const int32_t* cells;             // the cell of each column, negative for none; null when they are the same
    int64_t columns;
    float scale;
    float softcap;   // 0 for none
    float* scratch;  // KernelSet::attention_scratch floats, aligned to 64 bytes
};

// Everything that is compiled for one instruction set.
struct KernelSet {
    const char* name;
    int64_t lanes;
    Matmul matmul[static_cast<size_t>(WeightType::count)];
    void (*multiply_floats)(const FloatProduct& product);
    // In these four, `out` may be an input. A norm's width is a whole number of blocks.
    void (*normalize)(const Norm& norm, const float* row, int64_t width, float* out);
    void (*add)(const float* first, const float* second, int64_t width, float* out);
    // Multiplies the result by `factors`, unless that is null.
    void (*activate)(Activation activation, const float* row, const float* factors, int64_t width, float* out);
    void (*rotate)(const Rotation& rotation, const float* head, float* out);
    size_t (*attention_scratch)(int64_t key_width, int64_t value_width);
    void (*attend)(const Attention& attention);
};

// The sets that this CPU can run, fastest first, ending with null.
const KernelSet* const* supported();

// The set that OLLAMA_NATIVE_KERNELS names, or the fastest if it is unset. Null if this CPU has no such set, as with
// "off". It is fixed at the first call, because weights are packed for one set.
const KernelSet* active();

}  // namespace ollama_native::kernels
