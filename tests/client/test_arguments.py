"""Where we take more, or keep more, than the `ollama` package."""

import json
import re
from enum import Enum
from typing import Any, Literal

import numpy as np
import pytest
from pydantic import BaseModel

from ollama_native import Image, InvalidRequestError, Message, Options, Tool
from ollama_native.wire.arguments import as_body, encode_images


class Place(BaseModel):
    city: str


def parameters_of(tool):
    return as_body({"tools": [tool]})["tools"][0]["function"]["parameters"]


def test_arrays_iterators_and_enums_become_json():
    role = Enum("Role", {"USER": "user"}).USER
    body = as_body({"tokens": np.arange(2), "messages": iter([{"role": role}]), "options": {"top_k": np.int8(3)}})
    assert repr(body) == "{'tokens': [0, 1], 'messages': [{'role': 'user'}], 'options': {'top_k': 3}}"


def test_options_and_schemas_keep_what_their_types_do_not_list():
    assert as_body({"options": Options(min_p=0.1)}) == {"options": {"min_p": 0.1}}
    schema = {"type": "object", "additionalProperties": False, "properties": {"x": {"$ref": "#/$defs/X", "minimum": 1}}}
    assert parameters_of(Tool(function={"parameters": schema})) == schema
    assert parameters_of({"function": {"parameters": schema}}) == schema


def test_a_schema_keeps_its_order_its_nulls_and_its_digits():
    properties = {"z": {"maximum": 2**70, "type": "integer"}, "a": {"const": None}}
    tool = {"function": {"parameters": {"properties": properties, "type": "object"}, "name": "f"}, "type": "function"}
    assert json.dumps(as_body({"tools": [tool]})["tools"]) == json.dumps([tool])
    assert [*parameters_of(Tool(**tool))["properties"].items()] == [*properties.items()]
    assert as_body({"tools": [Tool(function={"strict": True})]})["tools"][0]["function"] == {"strict": True}


def test_a_pattern_is_sent_as_text_unless_its_flags_would_be_lost():
    assert as_body({"format": re.compile("(?i)a")}) == {"format": {"type": "regex", "pattern": "(?i)a"}}
    for pattern in re.compile("a", re.IGNORECASE), re.compile("a  # 1) a letter", re.VERBOSE):
        with pytest.raises(InvalidRequestError, match="write the flags"):
            as_body({"format": pattern})


def test_a_function_keeps_the_detail_of_its_types():
    def plan(to: Place, how: Literal["bus", "air"], stops: list[str] | None, _id: int | str, json: Any = 2, **rest):
        """Args:
        how: One of
          note: these.
        """

    parameters = parameters_of(plan)
    assert parameters["required"] == ["to", "how", "_id"]
    assert parameters["$defs"]["Place"]["required"] == ["city"]
    assert parameters["properties"] == {
        "to": {"$ref": "#/$defs/Place", "description": ""},
        "how": {"type": "string", "enum": ["bus", "air"], "description": "One of note: these."},
        "stops": {"type": "array", "items": {"type": "string"}, "description": ""},
        "_id": {"type": ["integer", "string"], "description": ""},
        "json": {"type": "string", "description": ""},
    }


def test_a_function_that_has_no_schema_is_named():
    def draw(pixels: np.ndarray): ...

    with pytest.raises(InvalidRequestError, match=r"tools: cannot describe .*draw"):
        parameters_of(draw)


def test_an_image_is_read_only_when_it_is_encoded(tmp_path):
    picture = tmp_path / "cat"
    body = as_body({"messages": [Message(role="user", images=[picture, Image(value=str(picture)), b"hi"])]})
    picture.write_bytes(b"hi")
    encode_images(body)
    assert body["messages"][0]["images"] == ["aGk="] * 3
