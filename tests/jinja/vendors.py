"""The vendors' templates, what each is expected to offer, and replies as each would write them."""

import re

from ollama_native.chat.reply.expecting import enforced
from ollama_native.jinja import JinjaTemplate
from ollama_native.jinja.rendering import Rendering
from ollama_native.jinja.samples import shared_start
from ollama_native.request import Message, ToolCall
from tests import upstream
from tests.chat.replies import allows, expect, guide, tool, vocabulary

QUESTION = Message("user", "What is it like outside?")
TOOLS = [
    tool("get_weather", city="string", days="integer"),
    tool("take_note", tags={"type": "array", "items": {"type": "integer"}}, text="string"),
]
WEATHER = ToolCall("get_weather", {"city": "Zürich", "days": 123456789012345678901234567890})
NOTE = ToolCall("take_note", {"tags": [7], "text": "}A {b: [1]}\nand more"})

CHATS = [name for name in upstream.template_names() if not re.search("tts|ASR|translate|gpt-oss", name)]
"""The others are for speech or translation, or have a syntax of their own."""
_PATTERNS = {
    "no tools": "SmolLM3|R1-Distill|V3.1|firefunction|gemma-2|granite-3.3|rwkv|Phi-3.5|medium-v3.2|Inkling$",
    "no grammar": "muse|Inkling-2",
    "upstream's grammar": "Kimi-K3|MiniMax-M3|DeepSeek-V(3.2|4)|MiniCPM5",
    "our rule, upstream's parser": "gemma-4|LFM2",
    "our rule and reader": "",
}
KINDS = {name: next(kind for kind, pattern in _PATTERNS.items() if re.search(pattern, name)) for name in CHATS}

_END_TOKEN = re.compile(
    r"<\|(im_end|eo[tm]_id|eot|end_of_(text|msg)|END_OF_TURN_TOKEN|role_end|ifm\|im_end|call|calls|tool_response)\|?>"
    r"|<\|content_model_end_sampling\|>|<seed:eos>|<｜(end▁of▁sentence|hy_eos:opensource)｜>|<end_of_(sentence|turn)>"
    r"|\[e~\[|<turn\|>|<SPECIAL_12>|<sep>|</assistant>|\n<\|end\|>|<\|end\|>\n|<\|message_sep\|>\n\n\Z|\n\nAssistant:"
    r"|(?<=<\|end\|>)<\|begin\|>assistant\Z"
)


def names(*kinds):
    return [name for name in CHATS if KINDS[name] in kinds]


class Vendor:
    def __init__(self, model, name):
        self.source = upstream.template(name)
        self.rendering = Rendering(model, self.source)
        self.layout = JinjaTemplate(model, self.source).layout()
        self.syntax = self.layout.syntax
        self.special = sorted({*re.findall(r"<\|[^<>\s]+>|<[^<>\s]+\|>", self.source)})

    def prompt(self, messages=(QUESTION,), tools=(), think=False):
        return "".join(text for text, _ in self.layout.render(messages, tools, think))

    def expect(self, tools=(), messages=(QUESTION,), think=None, **fields):
        think = self.layout.thinks if think is None else think
        return expect(tools, think=think, prompt=self.prompt(messages, tools, think), messages=messages, **fields)

    def enforced(self, expected):
        """With the tools loosened that have to be, and the warnings."""
        lexicon = vocabulary(tuple(self.special))
        return enforced(
            self.syntax, expected, lambda stages: stages and guide(stages, lexicon), lexicon.grammars.check
        )[1:]

    def allows(self, expected, text):
        return allows(self.syntax, expected, text, self.special)

    def reply(self, content="", thinking="", calls=(), tools=TOOLS):
        """What the model would have to write after the prompt, for the history to come out as the template has it."""
        tools, think = tools if calls else (), self.layout.thinks
        prompt = self.prompt(tools=tools, think=think)
        turn = Message("assistant", content, thinking, tool_calls=tuple(calls))
        whole = self._history(turn, tools, think)
        shared = shared_start(prompt, whole)
        text, unshared = whole[len(shared) :], prompt[len(shared) :]
        if (header := "<|CHATBOT_TOKEN|>") in unshared:
            # Command R+ puts instructions between the question and the turn that is to come.
            text = text.partition(header)[2].partition("<|START_OF_TURN_TOKEN|>")[0]
        elif (tags := self.syntax.thinking) and prompt.rstrip().endswith(tags.opening) and tags.closing not in text:
            text = tags.closing + text
        return _END_TOKEN.split(text)[0].rstrip()

    def _history(self, turn, tools, think):
        if turn.tool_calls and "tool_calls" not in self.source:
            return self.prompt([QUESTION, turn], tools, think)
        return self.rendering.text([QUESTION, turn], tools, think, opens_turn=False)
