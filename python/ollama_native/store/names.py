"""Model names: `[scheme://][host/][namespace/]model[:tag]`."""

import re
from typing import NamedTuple

from ollama_native.errors import InvalidRequestError

DEFAULT_HOST = "registry.ollama.ai"
DEFAULT_NAMESPACE = "library"
DEFAULT_TAG = "latest"
_HUB_HOSTS = ("hf.co", "huggingface.co")

# No part can start with a dot or hold a separator, so a name cannot lead out of the store. Nor can a host start
# like a Windows drive, which would replace the store's path when the two are joined. Each part is short enough
# for a file's name.
_NAME = re.compile(
    r"(?:(?:(?:[a-z]+://)?(?!\w:)(?P<host>\w[\w.:-]{0,254})/)?(?P<namespace>\w[\w-]{0,79})/)?"
    r"(?P<model>\w[\w.-]{0,79})(?::(?P<tag>\w[\w.-]{0,79}))?",
    re.ASCII,
)


class Name(NamedTuple):
    """The parts are also the manifest's path."""

    host: str
    namespace: str
    model: str
    tag: str

    @classmethod
    def match(cls, text: str) -> "Name | None":
        parts = _NAME.fullmatch(text)
        if not parts:
            return None
        host, namespace, model, tag = parts.groups()
        return cls(host or DEFAULT_HOST, namespace or DEFAULT_NAMESPACE, model, tag or DEFAULT_TAG)

    @classmethod
    def parse(cls, text: str) -> "Name":
        name = cls.match(text)
        if name is None:
            raise InvalidRequestError(
                f"invalid model name {text!r:.120}; a name is [host/][namespace/]model[:tag], "
                'in letters, digits, "_", "-" and "."'
            )
        return name

    @property
    def on_hub(self) -> bool:
        return self.host.lower() in _HUB_HOSTS

    @property
    def chosen_tag(self) -> str | None:
        return None if self.tag.lower() == DEFAULT_TAG else self.tag

    def __str__(self) -> str:
        if self.host.lower() != DEFAULT_HOST:
            return f"{self.host}/{self.namespace}/{self.model}:{self.tag}"
        if self.namespace.lower() != DEFAULT_NAMESPACE:
            return f"{self.namespace}/{self.model}:{self.tag}"
        return f"{self.model}:{self.tag}"
