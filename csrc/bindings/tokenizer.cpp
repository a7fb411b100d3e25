#include <algorithm>

#include "bindings.h"
#include "guard.h"
#include "model.h"

namespace ollama_native {
namespace {

// Calls one of upstream's functions that fill a buffer, or return minus the size that they need.
template <class Buffer, class Fill>
Buffer filled(size_t guess, Fill fill) {
    Guard guard;
    Buffer buffer(guess, 0);
    int32_t size = fill(buffer.data(), static_cast<int32_t>(buffer.size()));
    if (size < 0 && size != INT32_MIN) {
        buffer.resize(-size);
        size = fill(buffer.data(), -size);
    }
    if (size < 0) {
        throw_logged("the text is too long for the tokenizer");
    }
    buffer.resize(size);
    return buffer;
}

bool is_special(const llama_vocab* vocab, llama_token token) {
    return llama_vocab_get_attr(vocab, token) &
           (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN | LLAMA_TOKEN_ATTR_UNUSED);
}

bool is_user_defined(const llama_vocab* vocab, llama_token token) {
    return llama_vocab_get_attr(vocab, token) & LLAMA_TOKEN_ATTR_USER_DEFINED;
}

class Tokenizer {
  public:
    explicit Tokenizer(std::shared_ptr<Model> model) : model_(std::move(model)), vocab_(model_->vocab()) {
        if (llama_vocab_type(vocab_) == LLAMA_VOCAB_TYPE_NONE) {
            throw std::invalid_argument("the model has no vocabulary");
        }
    }

    std::vector<llama_token> encode(const std::string& text, bool add_special, bool parse_special) const {
        check_range("the length of a text", text.size(), 0, INT32_MAX / 2);
        return filled<std::vector<llama_token>>(text.size() + 8, [&](llama_token* tokens, int32_t room) {
            return llama_tokenize(vocab_, text.data(), text.size(), tokens, room, add_special, parse_special);
        });
    }

    py::bytes decode(const std::vector<llama_token>& tokens) const {
        std::string text;
        {
            ReleasedGil released;
            model_->check_tokens(tokens);
            text = filled<std::string>(tokens.size() * 4, [&](char* bytes, int32_t room) {
                return llama_detokenize(vocab_, tokens.data(), tokens.size(), bytes, room, false, true);
            });
        }
        return text;
    }

    py::bytes piece(llama_token token) const {
        model_->check_tokens({token});
        return filled<std::string>(
            15, [&](char* bytes, int32_t room) { return llama_token_to_piece(vocab_, token, bytes, room, 0, true); });
    }

    template <bool (*kTest)(const llama_vocab*, llama_token)>
    std::vector<llama_token> tokens_where() const {
        std::vector<llama_token> tokens;
        for (llama_token token = 0; token < model_->n_vocab(); ++token) {
            if (kTest(vocab_, token)) {
                tokens.push_back(token);
            }
        }
        return tokens;
    }

  private:
    std::shared_ptr<Model> model_;
    const llama_vocab* vocab_;
};

}  // namespace

void bind_tokenizer(py::module_& module) {
    py::class_<Tokenizer>(module, "Tokenizer", "A model's vocabulary. Threads may share it.")
        .def(py::init<std::shared_ptr<Model>>(), "model"_a.none(false))
        .def("encode", &Tokenizer::encode, "text"_a, py::kw_only(), "add_special"_a, "parse_special"_a, WithoutGil(),
             "`add_special` adds what the model wants around a text; `parse_special` reads control tokens in it.")
        .def("decode", &Tokenizer::decode, "tokens"_a, "The inverse of `encode`, with control tokens spelled out.")
        .def("piece", &Tokenizer::piece, "token"_a, "The bytes that a token adds to a reply.")
        .def("end_tokens", &Tokenizer::tokens_where<llama_vocab_is_eog>, WithoutGil(), "Those that end a reply.")
        .def("control_tokens", &Tokenizer::tokens_where<llama_vocab_is_control>, WithoutGil())
        .def("added_tokens", &Tokenizer::tokens_where<is_user_defined>, WithoutGil(),
             "Those that `encode` finds in a text even without `parse_special`.")
        .def("special_tokens", &Tokenizer::tokens_where<is_special>, WithoutGil(), "Those that stand for no text.");
}

}  // namespace ollama_native
