// The Q8_0 weight format: blocks of 32 signed bytes that share a half-float scale.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "kernels.h"

namespace ollama_native::kernels {
namespace {

constexpr int kBlockWidth = 32;
// A lane holds four neighbouring weights of one row: a quad.
constexpr int kBlockQuads = kBlockWidth / 4;

// A format tells matmul.h how its blocks are packed, and gives it their quads as vectors and their scales.
template <class Isa>
struct Q8_0 {
    static constexpr int kPanelRows = 2 * Isa::kLanes;

    struct FileBlock {
        uint16_t scale;
        int8_t values[kBlockWidth];
    };

    // One block of each row of a panel, in the order in which the kernel reads it.
    struct Block {
        uint32_t quads[kBlockQuads][kPanelRows];  // with Isa::kUnsignedBytes flipped, which adds 128 to those
        uint16_t scales[kPanelRows];
    };
    static_assert(sizeof(Block) == kPanelRows * sizeof(FileBlock));

    static typename Isa::Ints quads(const Block& block, int quad, int half) {
        return Isa::load_ints(block.quads[quad] + half * Isa::kLanes);
    }

    static typename Isa::Floats scales(const Block& block, int half) {
        return Isa::load_halves(block.scales + half * Isa::kLanes);
    }

    static void pack(const uint8_t* file_rows, int64_t rows, int64_t width, uint8_t* panel) {
        const int64_t blocks = width / kBlockWidth;
        for (int64_t index = 0; index < blocks; ++index) {
            Block& block = reinterpret_cast<Block*>(panel)[index];
            for (int64_t row = 0; row < kPanelRows; ++row) {
                static constexpr FileBlock kZeros{};
                const auto& source =
                    row < rows ? reinterpret_cast<const FileBlock*>(file_rows)[row * blocks + index] : kZeros;
                block.scales[row] = source.scale;
                for (int quad = 0; quad < kBlockQuads; ++quad) {
                    uint32_t bytes;
                    std::memcpy(&bytes, source.values + 4 * quad, 4);
                    block.quads[quad][row] = bytes ^ Isa::kUnsignedBytes;
                }
            }
        }
    }

    static void unpack_row(const uint8_t* panel, int64_t row, int64_t width, float* out) {
        for (int64_t index = 0; index < width / kBlockWidth; ++index) {
            const Block& block = reinterpret_cast<const Block*>(panel)[index];
            const float scale = _cvtsh_ss(block.scales[row]);
            for (int column = 0; column < kBlockWidth; ++column) {
                const uint32_t quad = block.quads[column / 4][row] ^ Isa::kUnsignedBytes;
                *out++ = scale * static_cast<int8_t>(quad >> (8 * (column % 4)));
            }
        }
    }
};

}  // namespace
}  // namespace ollama_native::kernels
