"""The turns of a conversation, as every Qwen model reads them."""

from collections.abc import Callable, Sequence

from ollama_native.chat.named.history import turns
from ollama_native.request import Message

ASSISTANT = "<|im_start|>assistant\n"
THINK = "<think>\n"


def turn(role: str, text: str) -> str:
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def thought(thinking: str) -> str:
    return f"{THINK}{thinking}\n</think>\n\n"


def split_system(messages: Sequence[Message]) -> tuple[str | None, Sequence[Message]]:
    if messages and messages[0].role == "system":
        return messages[0].content, messages[1:]
    return None, messages


def history(messages: Sequence[Message], reply: Callable[[Message, bool], str]) -> str:
    """`reply` writes a message of the assistant, and is told whether it follows the user's last query."""
    last_query = max((index for index, message in enumerate(messages) if _is_query(message)), default=len(messages))
    parts = []
    for index, group in turns(messages):
        first = group[0]
        if first.role == "tool":
            results = (f"<tool_response>\n{result.content}\n</tool_response>" for result in group)
            parts.append(turn("user", "\n".join(results)))
        else:
            text = reply(first, index > last_query) if first.role == "assistant" else first.content
            parts.append(turn(first.role, text))
    return "".join(parts)


def _is_query(message: Message) -> bool:
    """Some clients send results as the user."""
    is_result = message.content.startswith("<tool_response>") and message.content.endswith("</tool_response>")
    return message.role == "user" and not is_result
