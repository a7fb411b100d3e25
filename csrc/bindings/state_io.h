// Moves the state of one part of a model's memory to and from bytes. Upstream's own classes for that are private.
#pragma once

#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "ggml-backend.h"
#include "llama-io.h"

namespace ollama_native {

// Ranges of tensors, and their places among the bytes. They are copied in one call, which a GPU needs to be quick.
struct TensorRanges {
    std::vector<ggml_tensor*> tensors;
    std::vector<size_t> offsets, sizes, places;

    void add(ggml_tensor* tensor, size_t offset, size_t size, size_t place) {
        tensors.push_back(tensor);
        offsets.push_back(offset);
        sizes.push_back(size);
        places.push_back(place);
    }
};

class StateWriter : public llama_io_write_i {
  public:
    // Without `bytes`, it only counts them.
    explicit StateWriter(char* bytes = nullptr) : bytes_(bytes) {}

    void write(const void* source, size_t size) override {
        if (bytes_) {
            std::memcpy(bytes_ + size_, source, size);
        }
        size_ += size;
    }
    void write_tensor(ggml_tensor* tensor, size_t offset, size_t size) override {
        if (bytes_) {
            ranges_.add(tensor, offset, size, size_);
        }
        size_ += size;
    }
    size_t n_bytes() override { return size_; }

    void finish() {
        const auto& [tensors, offsets, sizes, places] = ranges_;
        ggml_backend_tensor_get_n(tensors.data(), bytes_, offsets.data(), sizes.data(), places.data(), tensors.size());
    }

  private:
    char* const bytes_;
    size_t size_ = 0;
    TensorRanges ranges_;
};

class StateReader : public llama_io_read_i {
  public:
    explicit StateReader(std::string_view bytes) : bytes_(bytes) {}

    void read(void* target, size_t size) override { std::memcpy(target, bytes_.data() + take(size), size); }
    void read_tensor(ggml_tensor* tensor, size_t offset, size_t size) override {
        ranges_.add(tensor, offset, size, take(size));
    }
    size_t n_bytes() override { return place_; }

    // No tensor changes before this.
    void finish() {
        const auto& [tensors, offsets, sizes, places] = ranges_;
        ggml_backend_tensor_set_n(tensors.data(), bytes_.data(), offsets.data(), sizes.data(), places.data(),
                                  tensors.size());
    }

  private:
    size_t take(size_t size) {
        if (size > bytes_.size() - place_) {
            throw std::runtime_error("the state ends too early");
        }
        place_ += size;
        return place_ - size;
    }

    const std::string_view bytes_;
    size_t place_ = 0;
    TensorRanges ranges_;
};

}  // namespace ollama_native
