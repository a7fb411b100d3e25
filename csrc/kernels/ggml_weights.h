// A weight tensor that was packed for our kernels.
#pragma once

#include "ggml_work.h"
#include "kernels.h"

namespace ollama_native::kernels {

// Smaller half-float matrices take no time, and some architectures slice them or use them as plain arrays.
constexpr int64_t kFewestHalfRows = 32;

// Whether it is one of the matrices of a layer in an image encoder, which no graph uses for anything but a product.
bool is_encoder_matrix(const ggml_tensor* weights);

// Null if we have no kernel for the tensor's type and width. Encoders have widths such as 4,304, so their half floats
// are padded with zeros to whole blocks.
const Matmul* matmul_for(const KernelSet& set, const ggml_tensor* weights);

// Each expert's matrix is a run of panels.
struct Weights {
    Weights() = default;
    Weights(const KernelSet& set, const ggml_tensor* tensor)
        : matmul(matmul_for(set, tensor)),
          data(static_cast<uint8_t*>(tensor->data)),
          width(GGML_PAD(tensor->ne[0], kBlockWidth)),
          rows(tensor->ne[1]),
          panels(divide_up(rows, matmul->panel_rows)),
          panel_bytes(matmul->panel_bytes(width)) {}

    uint8_t* panel(int64_t index, int64_t expert = 0) const { return data + (expert * panels + index) * panel_bytes; }

    Range rows_of(Range run) const {
        const int64_t end = run.end * matmul->panel_rows;
        return {run.begin * matmul->panel_rows, end < rows ? end : rows};
    }

    // How many panels to multiply by every group of tokens before going on to the next.
    int64_t chunk_panels(int64_t groups) const;

    // The same for a chunk that is unpacked, and the memory which that takes.
    int64_t unpacked_chunk_panels() const;
    size_t unpacked_chunk_bytes() const { return unpacked_chunk_panels() * unpacked_panel_bytes(); }
    size_t unpacked_panel_bytes() const { return matmul->panel_rows * (width / kBlockWidth) * kUnpackedBlockBytes; }

    // The product of a chunk with group `index` of `groups`. The caller adds the group and where the results go.
    Product product(Range chunk, int64_t expert, int64_t index, int64_t groups) const;

    const Matmul* matmul;
    uint8_t* data;
    int64_t width, rows, panels;
    size_t panel_bytes;
};

constexpr int64_t kMostChunkRows = 256;

void pack_weights(const KernelSet& set, ggml_tensor* tensor, const uint8_t* file_rows);

// All of the graph's threads call this together.
void get_rows(const KernelSet& set, const ggml_compute_params& params, ggml_tensor* node);

}  // namespace ollama_native::kernels
