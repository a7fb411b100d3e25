// The integer codes of 32 columns of a panel, at their width in the file.
#pragma once

#include <cstring>

#include "kernels.h"
#include "unroll.h"

namespace ollama_native::kernels {
namespace {

// A quad is the codes of four neighbouring weights of one row, a byte each. It fills one lane of a vector.
constexpr int kBlockQuads = kBlockWidth / 4;
constexpr uint32_t kEachByte = 0x01010101;

ALWAYS_INLINE uint32_t word_at(const uint8_t* bytes) {
    uint32_t word;
    std::memcpy(&word, bytes, sizeof(word));
    return word;
}

// Bits `kFrom` to `kFrom + kCount - 1` of each byte, moved to start at bit `kTo`. For scalars and vectors alike.
template <int kFrom, int kCount, int kTo, class Words>
ALWAYS_INLINE Words move_bits(Words words) {
    constexpr uint32_t kMask = (((1u << kCount) - 1) << kTo) * kEachByte;
    if constexpr (kFrom >= kTo) {
        return words >> (kFrom - kTo) & kMask;
    } else {
        return words << (kTo - kFrom) & kMask;
    }
}

// Bits never move from one byte to another, so a quad comes out with a few shifts and masks.
template <class Isa, int kBits>
struct Codes {
    uint32_t words[kBits][2 * Isa::kLanes];

    void set(int64_t row, const uint32_t (&quads)[kBlockQuads]) {
        unroll<kBits>([&](auto i) INLINED {
            if constexpr (kBits == 8) {
                words[i][row] = quads[i];
            } else if constexpr (kBits == 6) {
                // Three quads have a word each, and share the fourth among their top bits.
                words[i][row] = quads[i / 3 * 4 + i % 3] | move_bits<2 * (i % 3), 2, 6>(quads[i / 3 * 4 + 3]);
            } else if constexpr (i < 4) {
                words[i][row] = move_bits<0, 4, 0>(quads[2 * i]) | move_bits<0, 4, 4>(quads[2 * i + 1]);
            } else {
                uint32_t fifth_bits = 0;
                unroll<kBlockQuads>([&](auto quad) INLINED { fifth_bits |= move_bits<4, 1, quad>(quads[quad]); });
                words[i][row] = fifth_bits;
            }
        });
    }

    // One quad of each row in the first or second half of the panel.
    template <int kQuad>
    ALWAYS_INLINE typename Isa::Words get(int half) const {
        const auto word = [&](int i) INLINED { return Isa::load_words(words[i] + half * Isa::kLanes); };
        if constexpr (kBits == 8) {
            return word(kQuad);
        } else if constexpr (kBits == 6 && kQuad % 4 < 3) {
            return move_bits<0, 6, 0>(word(kQuad / 4 * 3 + kQuad % 4));
        } else if constexpr (kBits == 6) {
            constexpr int kFirst = kQuad / 4 * 3;
            return move_bits<6, 2, 0>(word(kFirst)) | move_bits<6, 2, 2>(word(kFirst + 1)) |
                   move_bits<6, 2, 4>(word(kFirst + 2));
        } else if constexpr (kBits == 5) {
            return move_bits<4 * (kQuad % 2), 4, 0>(word(kQuad / 2)) | move_bits<kQuad, 1, 4>(word(4));
        } else {
            return move_bits<4 * (kQuad % 2), 4, 0>(word(kQuad / 2));
        }
    }
};

}  // namespace
}  // namespace ollama_native::kernels
