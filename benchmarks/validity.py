"""Counts how many finished replies fit their schema: with a `format`, and as a call that `tool_choice` requires.

    python -m benchmarks.validity [--model hf.co/HuggingFaceTB/SmolLM2-135M-Instruct] [--count 200]

Replies are sampled, each with its own seed, until `count` of each kind have finished. jsonschema judges them, with the
formats that it can check. Exits with status 1 unless all of those are valid.
"""

import argparse
import datetime
import ipaddress
import json
import sys
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from pydantic import AnyUrl, BaseModel, Field

from ollama_native import Model

TEMPERATURES = (0.7, 1.0, 1.3)
MOST_TRIES = 5
"""For each reply that is wanted."""
TOOLS_OFFERED = 3


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=120)
    married: bool
    nickname: str | None = None


class Weather(BaseModel):
    city: str = Field(min_length=2, max_length=30)
    unit: Literal["celsius", "fahrenheit"]
    days: int = Field(ge=1, le=14)


class Meeting(BaseModel):
    title: str = Field(max_length=40)
    start: datetime.datetime
    until: datetime.date
    weekdays: set[Literal["mon", "tue", "wed", "thu", "fri"]] = Field(min_length=1)


class Item(BaseModel):
    code: str = Field(pattern=r"^[A-Z]{2}-[0-9]{3}$")
    quantity: int = Field(gt=0, le=100, multiple_of=5)
    price: float = Field(gt=0, lt=1000)


class Order(BaseModel):
    id: uuid.UUID
    items: list[Item] = Field(min_length=1, max_length=2)


class Server(BaseModel):
    address: ipaddress.IPv4Address
    port: int = Field(ge=1, le=65535)
    page: AnyUrl


class Circle(BaseModel):
    kind: Literal["circle"]
    radius: float = Field(gt=0)


class Box(BaseModel):
    kind: Literal["box"]
    sides: tuple[int, int]


class Drawing(BaseModel):
    shape: Annotated[Circle | Box, Field(discriminator="kind")]


class Heading(BaseModel):
    text: str = Field(max_length=20)
    below: list["Heading"] = Field([], max_length=1)


class Scores(BaseModel):
    points: dict[Annotated[str, Field(pattern="^[a-z]{2,8}$")], int] = Field(min_length=1, max_length=3)


class Ticket(BaseModel):
    queue: Literal[9007199254740993, 9223372036854775807]
    mood: Literal["très bien", 'so "so"', None]


MAIL = {
    "type": "object",
    "properties": {
        "to": {"type": "string", "format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[a-z0-9.]+@[a-z]+\.[a-z]{2,}$"},
        "subject": {"type": "string", "maxLength": 40},
        "urgent": {"type": ["boolean", "null"]},
    },
    "required": ["to", "subject"],
    "additionalProperties": False,
}


class Case(NamedTuple):
    name: str
    request: str
    schema: dict[str, Any]


CASES = [
    Case("add_person", "Add Ada Hill, 36, who is married.", Person.model_json_schema()),
    Case("get_weather", "What is the weather in Lyon for the next 3 days?", Weather.model_json_schema()),
    Case("plan_meeting", "Plan a review on Mondays at 9, from 3 March 2025 until June.", Meeting.model_json_schema()),
    Case("place_order", "Order 10 of AB-123 at 4.50 each.", Order.model_json_schema()),
    Case("add_server", "Add the server 192.0.2.7, port 8080, at https://a.example/docs.", Server.model_json_schema()),
    Case("draw", "Draw a circle of radius 2.", Drawing.model_json_schema()),
    Case("outline", "Outline an essay about rivers.", Heading.model_json_schema()),
    Case("record_scores", "ada has 3 points, and bo has 5.", Scores.model_json_schema()),
    Case("open_ticket", "Open a ticket for a happy customer.", Ticket.model_json_schema()),
    Case("send_mail", "Write to ada@hill.example about lunch.", MAIL),
]


def fits(value: object, schema: dict[str, Any]) -> bool:
    return bool(Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).is_valid(value))


def options(seed: int) -> dict[str, Any]:
    return {"seed": seed, "temperature": TEMPERATURES[seed % len(TEMPERATURES)]}


def format_reply(model: Model, seed: int) -> str:
    case = CASES[seed % len(CASES)]
    reply = model.chat(
        [{"role": "user", "content": f"{case.request} Reply in JSON."}], format=case.schema, **options(seed)
    )
    if reply.done_reason != "stop":
        return "cut"
    try:
        return verdict(fits(json.loads(reply.text), case.schema), seed, reply)
    except ValueError:
        return verdict(False, seed, reply)


def required_call(model: Model, seed: int) -> str:
    offered = [CASES[(seed + step) % len(CASES)] for step in range(TOOLS_OFFERED)]
    schemas = {case.name: case.schema for case in offered}
    tools = [{"type": "function", "function": {"name": name, "parameters": schemas[name]}} for name in sorted(schemas)]
    messages = [{"role": "user", "content": offered[0].request}]
    reply = model.chat(messages, tools=tools, tool_choice="required", parallel_tool_calls=False, **options(seed))
    if reply.done_reason != "stop":
        return "cut"
    calls = [call.name in schemas and fits(call.arguments, schemas[call.name]) for call in reply.tool_calls]
    return verdict(calls == [True], seed, reply)


def verdict(valid: bool, seed: int, reply: object) -> str:
    if not valid:
        print(f"invalid, with seed {seed}: {reply}", file=sys.stderr)
    return "valid" if valid else "invalid"


def tally(model: Model, ask: Callable[[Model, int], str], count: int) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    while outcomes["valid"] + outcomes["invalid"] < count and outcomes.total() < MOST_TRIES * count:
        outcomes[ask(model, outcomes.total())] += 1
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="hf.co/HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a path")
    parser.add_argument("--count", type=int, default=200, help="finished replies of each kind")
    parser.add_argument("--num-predict", type=int, default=256, help="tokens after which a reply is cut")
    arguments = parser.parse_args()
    passed = True
    with Model(arguments.model, num_predict=arguments.num_predict) as model:
        for name, ask in (("format replies", format_reply), ("required calls", required_call)):
            outcomes = tally(model, ask, arguments.count)
            finished = outcomes["valid"] + outcomes["invalid"]
            print(f"{name}: {outcomes['valid']} valid of {finished} finished, {outcomes['cut']} cut", flush=True)
            passed &= outcomes["valid"] == arguments.count
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
