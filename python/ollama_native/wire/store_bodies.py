"""The bodies of Ollama's requests about stored models."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ollama_native.errors import InvalidRequestError
from ollama_native.wire.bodies import MessageBody
from ollama_native.wire.decoding import Also, Body, items


class NamedBody(Body):
    model: str = ""
    name: str = ""
    """The older spelling of `model`."""

    def subject(self) -> str:
        if not (self.model or self.name):
            raise InvalidRequestError("model is required")
        return self.model or self.name


class ShowBody(NamedBody):
    verbose: bool = False
    system: str = ""
    options: dict[str, Any] = Field(default_factory=dict)


class CopyBody(Body):
    source: str = ""
    destination: str = ""


class JobBody(NamedBody):
    stream: bool = True


class TransferBody(JobBody):
    insecure: bool = False


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class CreateBody(JobBody):
    source: str = Field("", alias="from")
    files: dict[str, str] = Field(default_factory=dict)
    adapters: dict[str, str] = Field(default_factory=dict)
    draft_files: dict[str, str] = Field(default_factory=dict)
    template: str = ""
    system: str = ""
    without: list[Literal["system", "template"]] = items()
    """What not to inherit. An empty `system` or `template` cannot say that: to Ollama it is the same as none."""
    license: Annotated[list[str], BeforeValidator(_as_list), Also(str)] = items()
    parameters: dict[str, Any] = Field(default_factory=dict)
    messages: list[MessageBody] = items()
    renderer: str = ""
    parser: str = ""
    requires: str = ""
    quantize: str = ""
    quantization: str = ""
    """The older spelling of `quantize`."""
    draft_quantize: str = ""
    info: dict[str, Any] = Field(default_factory=dict)
    remote_host: str = ""
