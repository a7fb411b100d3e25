// The only use of upstream's chat templates, whose interface is not stable.
#include "chat.h"

#include "bindings.h"
#include "chat-peg-parser.h"
#include "guard.h"
#include "jinja/utils.h"
#include "model.h"

namespace ollama_native {
namespace {

using Pieces = std::vector<std::pair<std::string, bool>>;

constexpr int64_t kMostBudget = int64_t{1} << 56;
// The limit on steps is shared with Go templates, whose steps run in Python and take this much longer.
constexpr int64_t kOperationsPerStep = 10;
constexpr size_t kMostTokensInTag = 16384;

// Upstream limits nesting, but a chain such as 1+1+1 also makes a tree as deep as it is long, and frees it recursively.
void check_tags(const std::vector<jinja::token>& tokens) {
    size_t length = 0;
    for (const auto& token : tokens) {
        const bool opens = token.t == jinja::token::open_expression || token.t == jinja::token::open_statement;
        length = opens ? 0 : length + 1;
        if (length > kMostTokensInTag) {
            throw std::invalid_argument("one of its tags has over " + std::to_string(kMostTokensInTag) + " tokens");
        }
    }
}

struct ChatReply {
    bool wants_more = false;
    size_t unread_bytes = 0;
    std::string thinking, content;
    std::vector<std::pair<std::string, std::string>> calls;
};

std::unique_ptr<common_chat_peg_mapper> mapper_for(common_chat_format format, common_chat_msg& message) {
    switch (format) {
        case COMMON_CHAT_FORMAT_PEG_GEMMA4:
            return std::make_unique<common_chat_peg_gemma4_mapper>(message);
        case COMMON_CHAT_FORMAT_PEG_MINIMAX_M3:
            return std::make_unique<common_chat_peg_minimax_m3_mapper>(message);
        default:
            return std::make_unique<common_chat_peg_mapper>(message);
    }
}

// common_chat_parse takes a call that is cut off for a whole one, and does not say what it has left unread.
ChatReply parse(const common_chat_params& format, const std::string& text, bool partial) {
    Guard guard;
    common_chat_input input(format.generation_prompt + text);
    common_peg_parse_context context(std::move(input.text), std::move(input.tokens),
                                     partial ? COMMON_PEG_PARSE_FLAG_LENIENT : COMMON_PEG_PARSE_FLAG_COMPLETE);
    const auto result = format.parser.parse(context);
    if (result.fail()) {
        return {};
    }
    common_chat_msg message;
    mapper_for(format.format, message)->from_ast(context.ast, result);
    ChatReply reply{result.need_more_input(),
                    context.input.size() - result.end,
                    std::move(message.reasoning_content),
                    std::move(message.content),
                    {}};
    for (auto& call : message.tool_calls) {
        reply.calls.emplace_back(std::move(call.name), std::move(call.arguments));
    }
    return reply;
}

class ChatTemplate {
  public:
    ChatTemplate(std::shared_ptr<Model> model, const std::string& source, int64_t max_steps, int64_t max_bytes)
        : model_(std::move(model)), max_steps_(max_steps), max_bytes_(max_bytes) {
        check_range("max_steps", max_steps, 1, kMostBudget);
        check_range("max_bytes", max_bytes, 1, kMostBudget);
        if (source.empty()) {
            throw std::invalid_argument("the template is empty");
        }
        Guard guard;
        // Upstream's own loader swallows the reason for a syntax error, so the source is parsed here first.
        const auto lexed = jinja::lexer().tokenize(source);
        check_tags(lexed.tokens);
        jinja::parse_from_tokens(lexed);
        templates_ = within_budget([&] { return common_chat_templates_init(model_->get(), source); });
        // Its parsers and grammars then spell special tokens out, as the text of a reply does.
        common_chat_templates_set_specials(templates_.get(), {});
    }

    Pieces render(const std::string& messages, const std::string& tools, bool prefill, bool thinking, bool opens_turn,
                  const std::map<std::string, std::string>& variables) const {
        Guard guard;
        auto inputs = read(messages, tools, thinking);
        inputs.continue_final_message = prefill ? COMMON_CHAT_CONTINUATION_AUTO : COMMON_CHAT_CONTINUATION_NONE;
        inputs.add_generation_prompt = opens_turn;
        inputs.chat_template_kwargs = variables;
        // The tools are still shown, but no grammar is made of their schemas, which takes time and can fail.
        inputs.tool_choice = COMMON_CHAT_TOOL_CHOICE_NONE;
        Pieces pieces;
        for (auto& part : apply(inputs).prompt.parts) {
            pieces.emplace_back(std::move(part.text), part.is_input);
        }
        return pieces;
    }

    common_chat_params format(const std::string& messages, const std::string& tools, bool thinking, bool parallel,
                              bool required) const {
        Guard guard;
        auto inputs = read(messages, tools, thinking);
        inputs.parallel_tool_calls = parallel;
        inputs.tool_choice = required ? COMMON_CHAT_TOOL_CHOICE_REQUIRED : COMMON_CHAT_TOOL_CHOICE_AUTO;
        inputs.reasoning_format = COMMON_REASONING_FORMAT_AUTO;
        return apply(inputs);
    }

    std::string capabilities() const { return common_chat_templates_get_caps(templates_.get()).dump(); }

  private:
    // Upstream swallows or rewords what a template throws, so the budget is asked again afterwards.
    template <typename Run>
    std::invoke_result_t<Run> within_budget(Run run) const {
        jinja::budget budget(max_steps_, max_bytes_);
        budget.steps_left *= kOperationsPerStep;
        try {
            auto result = run();
            budget.check();
            return result;
        } catch (const std::exception&) {
            budget.check();
            throw;
        }
    }

    common_chat_params apply(const common_chat_templates_inputs& inputs) const {
        return within_budget([&] { return common_chat_templates_apply(templates_.get(), inputs); });
    }

    static common_chat_templates_inputs read(const std::string& messages, const std::string& tools, bool thinking) {
        common_chat_templates_inputs inputs;
        inputs.messages = common_chat_msgs_parse_oaicompat(common_json::parse(messages));
        // Upstream reads no part of the type that vendors' templates look for, and would join these into the text.
        for (auto& message : inputs.messages) {
            for (auto& part : message.content_parts) {
                if (part.type == "media_marker") {
                    part.type = "image";
                }
            }
        }
        inputs.tools = common_chat_tools_parse_oaicompat(common_json::parse(tools));
        inputs.enable_thinking = thinking;
        return inputs;
    }

    std::shared_ptr<Model> model_;
    int64_t max_steps_, max_bytes_;
    common_chat_templates_ptr templates_;
};

}  // namespace

void bind_chat(py::module_& module) {
    py::register_local_exception<jinja::out_of_steps>(module, "TemplateStepsError", PyExc_RuntimeError);
    py::register_local_exception<jinja::out_of_memory>(module, "TemplateMemoryError", PyExc_RuntimeError);

    py::class_<ChatReply>(module, "ChatReply", "What upstream's parser makes of a reply. Empty if it fails.")
        .def_readonly("wants_more", &ChatReply::wants_more, "The parser came to the end of a partial reply.")
        .def_readonly("unread_bytes", &ChatReply::unread_bytes)
        .def_readonly("thinking", &ChatReply::thinking)
        .def_readonly("content", &ChatReply::content)
        .def_readonly("calls", &ChatReply::calls, "Names, and arguments as JSON.");

    py::class_<common_chat_params>(module, "ChatFormat", "How upstream expects a model to reply. Threads may share it.")
        .def_readonly("opening", &common_chat_params::generation_prompt, "The end of the prompt that opens the turn.")
        .def_readonly("grammar", &common_chat_params::grammar, "In GBNF, or empty.")
        .def_readonly("thinks", &common_chat_params::supports_thinking)
        .def_readonly("thinking_opening", &common_chat_params::thinking_start_tag)
        .def_readonly("thinking_closings", &common_chat_params::thinking_end_tags)
        .def_readonly("markers", &common_chat_params::preserved_tokens)
        .def_readonly("stops", &common_chat_params::additional_stops)
        .def("parse", parse, "text"_a, py::kw_only(), "partial"_a = false, WithoutGil(),
             "Read a reply from its start. One that is `partial` may stop anywhere.");

    py::class_<ChatTemplate, std::shared_ptr<ChatTemplate>>(module, "ChatTemplate",
                                                            "A Jinja chat template. Threads may share it.")
        .def(py::init([](std::shared_ptr<Model> model, const std::string& source, int64_t steps, int64_t bytes) {
                 return make_without_gil<ChatTemplate>(std::move(model), source, steps, bytes);
             }),
             "model"_a.none(false), "source"_a, py::kw_only(), "max_steps"_a = kMostBudget, "max_bytes"_a = kMostBudget,
             "Each call, this one too, may take `max_steps` steps and hold `max_bytes` in the template's values.")
        .def("render", &ChatTemplate::render, "messages"_a, "tools"_a = "[]", py::kw_only(), "prefill"_a = false,
             "thinking"_a = false, "opens_turn"_a = true, "variables"_a = py::dict(), WithoutGil(),
             "Render JSON in OpenAI's shapes into pieces of text, each with whether it came from the input.\n\n"
             "With `prefill` the last message is left open. The values of `variables` are JSON too.")
        .def("format", &ChatTemplate::format, "messages"_a, "tools"_a = "[]", py::kw_only(), "thinking"_a = false,
             "parallel"_a = true, "required"_a = false, WithoutGil(), "The parser and grammar for the reply to a chat.")
        .def("capabilities", &ChatTemplate::capabilities, "What upstream has found the template to use, as JSON.");
}

}  // namespace ollama_native
