"""Lets a model call Python functions until it can answer.

python examples/tool_loop.py "What is the weather in Oslo?" [MODEL]
"""

import sys
from typing import Literal

import ollama_native as ollama

MOST_TURNS = 4


def weather(city: Literal["Oslo", "Rome"]) -> str:
    """Get the current weather in a city."""
    return {"Oslo": "Snow, -4 degrees", "Rome": "Sun, 19 degrees"}[city]


TOOLS = {"weather": weather}

question = sys.argv[1] if len(sys.argv) > 1 else "What is the weather in Oslo?"
model = sys.argv[2] if len(sys.argv) > 2 else "hf.co/HuggingFaceTB/SmolLM2-1.7B-Instruct"
messages = [{"role": "user", "content": question}]

# A small model must be told to start with a tool, and any model to stop at some point.
for tool_choice in ["required", *["auto"] * (MOST_TURNS - 2), "none"]:
    reply = ollama.chat(
        model, messages, tools=TOOLS.values(), tool_choice=tool_choice, options={"temperature": 0, "num_predict": 80}
    )
    messages.append(reply.message)
    if not reply.message.tool_calls:
        break
    for call in reply.message.tool_calls:
        # The model is held to the function's signature, so its arguments fit.
        result = TOOLS[call.function.name](**call.function.arguments)
        print(f"Called {call.function.name} with {call.function.arguments}: {result}")
        messages.append({"role": "tool", "content": result, "tool_call_id": call.id})

print("Answer:", reply.message.content)
