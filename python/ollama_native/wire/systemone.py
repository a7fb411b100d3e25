"""The `ollama` package's types for its decision models, which only a server of Ollama's runs."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from ollama_native.wire.responses import AnyImage, Record

SystemOneContent: TypeAlias = str | dict[str, Any] | list[Any]


class SystemOneChoiceQuestion(Record):
    type: Literal["choice"] = "choice"
    instructions: SystemOneContent
    criteria: dict[str, str | None]


class SystemOneNoulQuestion(Record):
    type: Literal["noul"] = "noul"
    instructions: SystemOneContent
    criteria: dict[Literal["false", "true"], str] | None = None


class SystemOneScoreQuestion(Record):
    type: Literal["score"] = "score"
    instructions: SystemOneContent
    criteria: list[str]


class SystemOneChoiceAnswer(Record):
    type: Literal["choice"]
    choice: str
    probabilities: dict[str, float]
    confidence: float


class SystemOneNoulAnswer(Record):
    type: Literal["noul"]
    noul: float


class SystemOneScoreAnswer(Record):
    type: Literal["score"]
    score: float
    legend: dict[str, str]
    probabilities: dict[str, float]
    confidence: float


_BY_TYPE = Field(discriminator="type")
SystemOneQuestion: TypeAlias = Annotated[
    SystemOneChoiceQuestion | SystemOneNoulQuestion | SystemOneScoreQuestion, _BY_TYPE
]
SystemOneAnswer: TypeAlias = Annotated[SystemOneNoulAnswer | SystemOneChoiceAnswer | SystemOneScoreAnswer, _BY_TYPE]


class SystemOneRequest(Record):
    model: str
    state: SystemOneContent
    images: Sequence[AnyImage] | None = None
    questions: dict[str, SystemOneQuestion]
    keep_alive: float | str | None = None


class SystemOneUsage(Record):
    input_tokens: int
    output_tokens: int


class SystemOneResponse(Record):
    model: str
    answers: dict[str, SystemOneAnswer]
    usage: SystemOneUsage
