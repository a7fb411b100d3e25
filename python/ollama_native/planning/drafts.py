"""Whether one model can draft for another."""

from dataclasses import replace

from ollama_native.errors import InvalidRequestError
from ollama_native.native import core
from ollama_native.options import LoadOptions
from ollama_native.planning.placement import Placement, all_on
from ollama_native.planning.shape import Shape
from ollama_native.planning.source import Plan, Source
from ollama_native.request import ModelSpec

MOST_PADDING_TOKENS = 512
"""Models of one family pad their vocabularies to different sizes, and give some of the spare tokens different names."""


class Draft:
    """A draft model is small, and so lies on one device."""

    def __init__(self, spec: ModelSpec, target: Source, outline: core.Model, options: LoadOptions) -> None:
        """`outline` is the target's. Raises `InvalidRequestError` or `ModelFileError` if it cannot be used."""
        self.source = Source(spec, options)
        self._placement = all_on(outline.gpus[-1]) if outline.gpus else Placement()
        self._outline = self.source.outline(self._placement)
        _check(self.source, self._outline, target, outline, "draft_model" if options.draft_model else "DRAFT")

    def plan(self, shape: Shape, gpu: str | None) -> Plan:
        if (placement := all_on(gpu) if gpu else Placement()) != self._placement:
            self._placement, self._outline = placement, self.source.outline(placement)
        return self.source.measure(self._outline, placement, replace(shape, outputs=shape.sequences, may_split=False))


def _check(draft: Source, outline: core.Model, target: Source, target_outline: core.Model, setting: str) -> None:
    refusal = f"{draft.spec.name} cannot draft for {target.spec.name}"
    if obstacle := _obstacle(target, target_outline) or _obstacle(draft, outline):
        raise InvalidRequestError(f"{refusal}: {obstacle}; unset {setting}")
    if difference := _vocabulary_difference(outline, target_outline):
        raise InvalidRequestError(
            f"{refusal}: their vocabularies differ ({difference}); set {setting} to a smaller model of the same family"
        )


def _obstacle(source: Source, outline: core.Model) -> str:
    if source.embeds:
        return f"{source.spec.name} is an embedding model"
    return f"{source.spec.name} is recurrent, and so cannot take back a wrong guess" if outline.is_recurrent else ""


def _vocabulary_difference(first: core.Model, second: core.Model) -> str:
    if abs(first.n_vocab - second.n_vocab) > MOST_PADDING_TOKENS:
        return f"{first.n_vocab} tokens against {second.n_vocab}"
    first_piece, second_piece = core.Tokenizer(first).piece, core.Tokenizer(second).piece
    shared = range(min(first.n_vocab, second.n_vocab))
    different = [token for token in shared if first_piece(token) != second_piece(token)]
    if len(different) <= min(MOST_PADDING_TOKENS, len(shared) // 100):
        return ""
    return f"token {different[0]} is {first_piece(different[0])!r} against {second_piece(different[0])!r}"
