// The only use of upstream's chat templates, whose interface is not stable.
#include "chat.h"

#include "bindings.h"
#include "guard.h"
#include "model.h"

namespace ollama_native {
namespace {

using Pieces = std::vector<std::pair<std::string, bool>>;

class ChatTemplate {
  public:
    ChatTemplate(std::shared_ptr<Model> model, const std::string& source) : model_(std::move(model)) {
        if (source.empty()) {
            throw std::invalid_argument("the template is empty");
        }
        Guard guard;
        // Upstream's own loader swallows the reason for a syntax error, so the source is parsed here first.
        jinja::parse_from_tokens(jinja::lexer().tokenize(source));
        templates_ = common_chat_templates_init(model_->get(), source);
    }

    Pieces render(const std::string& messages, bool prefill, bool thinking) const {
        Guard guard;
        common_chat_templates_inputs inputs;
        inputs.messages = common_chat_msgs_parse_oaicompat(common_json::parse(messages));
        inputs.continue_final_message = prefill ? COMMON_CHAT_CONTINUATION_AUTO : COMMON_CHAT_CONTINUATION_NONE;
        inputs.enable_thinking = thinking;
        Pieces pieces;
        for (auto& part : common_chat_templates_apply(templates_.get(), inputs).prompt.parts) {
            pieces.emplace_back(std::move(part.text), part.is_input);
        }
        return pieces;
    }

  private:
    std::shared_ptr<Model> model_;
    common_chat_templates_ptr templates_;
};

}  // namespace

void bind_chat(py::module_& module) {
    py::class_<ChatTemplate, std::shared_ptr<ChatTemplate>>(module, "ChatTemplate",
                                                            "A Jinja chat template. Threads may share it.")
        .def(py::init([](std::shared_ptr<Model> model, const std::string& source) {
                 return make_without_gil<ChatTemplate>(std::move(model), source);
             }),
             "model"_a.none(false), "source"_a)
        .def("render", &ChatTemplate::render, "messages"_a, py::kw_only(), "prefill"_a = false, "thinking"_a = false,
             WithoutGil(),
             "Render JSON messages in OpenAI's shape into pieces of text, each with whether it came from a message.\n\n"
             "With `prefill` the last message is left open; otherwise the prompt opens the assistant's turn.");
}

}  // namespace ollama_native
