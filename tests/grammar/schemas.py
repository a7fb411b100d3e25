"""What people ask for: pydantic models, and schemas written by hand or by zod."""

import datetime
import enum
import ipaddress
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import UUID4, BaseModel, Field, IPvAnyAddress, StringConstraints


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


class Person(BaseModel):
    name: str
    age: int
    city: str
    occupation: str
    married: bool


ADA = (
    "Reply with a JSON record of this person's name, age, city, occupation and whether they are married.\n\n"
    "Ada Hill, 36, is a married baker from Lyon."
)
ECHO = 'Write {"age": 36} and nothing else.'
"""With no schema to end it, the text model adds keys to Ada's record for ever."""


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Tree(BaseModel):
    colour: Colour = Field(description="Beside a reference.")
    parent: "Tree | None" = None
    children: list["Tree"] = Field([], max_length=2)


class Bounded(BaseModel):
    score: float = Field(gt=0, lt=1)
    degrees: float = Field(ge=-273.15, le=1e308)
    fives: int = Field(ge=-20, lt=100, multiple_of=5)
    id: int = Field(ge=-(2**63), le=2**63 - 1)
    code: str = Field(pattern=r"^[A-Z]{2}-\d+$", max_length=6)
    word: str = Field(min_length=2, max_length=4)


class Formats(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    clock: datetime.time
    key: uuid.UUID
    random_key: UUID4
    address: ipaddress.IPv4Address
    either: IPvAnyAddress
    path: Path


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    friend: "Pet | None" = None


class Dog(BaseModel):
    kind: Literal["dog", "wolf"] = "dog"
    barks: bool = True


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Home(BaseModel):
    pet: Pet


class Containers(BaseModel):
    pair: tuple[int, bool]
    counts: dict[str, int] = Field(min_length=1)
    by_colour: dict[Colour, bool]
    by_code: dict[Annotated[str, StringConstraints(pattern="^[a-c]{2}$")], int]
    anything: Any


class Snowflake(enum.IntEnum):
    ODD = 2**53 + 1
    HUGE = 2**63 - 3
    SMALL = 7


class Large(BaseModel):
    note: str = Field("", max_length=3)
    ids: list[Snowflake] = Field(min_length=1, max_length=3)
    fixed: Literal[9223372036854775807] | None
    next: "Large | None" = None


MODELS = [Person, Tree, Bounded, Formats, Home, Containers, Large]

SCHEMAS = {
    "anything": {},
    "bare number": {"type": "number", "minimum": -1.5, "exclusiveMaximum": 2.25},
    "mixed enum": {"enum": [None, 1, 1.5, 'a "b"\n', [1, {"c": True}]]},
    "type list": {"type": ["string", "null"], "maxLength": 2},
    "merged": {"allOf": [record(a={"type": "integer"}), record(b={"type": "null"})]},
    "merged deeply": {"allOf": [record(a=record(x={"const": 1})), record(a=record(y={"const": 2}))]},
    "extended": {"$ref": "#/$defs/base", **record(b={"const": 2}), "$defs": {"base": record(a={"const": 1})}},
    "either key": {"type": "object", "properties": {"a": {}, "b": {}}, "anyOf": [{"required": ["a"]}, record(b={})]},
    "undescribed key": {**record(a={"const": 1}), "required": ["a", "b"]},
    "extras": {**record(a={"const": 1}), "additionalProperties": {"type": "boolean"}},
    "odd keys": record(**{"": {"const": 1}, "$ref": {"const": 2}, "not": {"const": 3}, 'é"\\': {"const": 4}}),
    "odd pointer": {"$ref": "#/definitions/a~1b%20c", "definitions": {"a/b c": {"type": "null"}}},
    "anchor": {"$ref": "#it", "$defs": {"a": {"$anchor": "it", "type": "null"}}},
    "root reference": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    "zod record": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"const": 1}},
    "zod optional": record(a={"anyOf": [{"not": {}}, {"type": "boolean"}]}),
    "fraction or null": {"type": ["number", "null"], "minimum": -0.75, "exclusiveMaximum": 0, "multipleOf": 0.25},
    "zod integer": {"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
    "zod union": {"oneOf": [record(k={"const": "a"}), record(k={"const": "b"}, n={"type": "integer"})]},
    "union of types": {"oneOf": [{"type": "integer"}, {"type": "string"}, {"enum": [1.5, None]}]},
    "typed above": {
        "type": "object",
        "oneOf": [{"properties": {"k": {"const": n}}, "required": ["k"]} for n in (1, 2)],
    },
    "large bounds": {"type": "integer", "exclusiveMinimum": 2**60 + 1, "maximum": 2**60 + 2000},
}
