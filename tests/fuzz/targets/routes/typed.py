"""JSON for a type annotation: of our wire types, or of the official clients'."""

import collections.abc
import types
import typing
from functools import cache

import pydantic
import typing_extensions

_DEEPEST = 7


class Values:
    def __init__(self, chance, hints):
        """`hints` has, by the name of a field, a function that draws values which mean something there."""
        self._chance, self._hints = chance, hints

    def field(self, name, annotation, depth=0):
        if name in self._hints and not self._chance.one_in(8):
            return self._hints[name](self._chance)
        return self.of(annotation, depth)

    def of(self, annotation, depth=0):
        chance, origin, arguments = self._chance, typing.get_origin(annotation), typing.get_args(annotation)
        if depth > _DEEPEST:
            return None
        if origin in (typing.Literal, typing_extensions.Literal):
            return chance.choice(arguments)
        if origin in (typing.Union, types.UnionType):
            return self.of(chance.choice([each for each in arguments if each is not type(None)]), depth)
        if origin in (typing.Annotated, typing_extensions.Required, typing_extensions.NotRequired):
            return self.of(arguments[0], depth)
        if isinstance(origin, type) and issubclass(origin, collections.abc.Mapping):
            return dict(chance.some(lambda: (chance.text(valid=True), self.of(arguments[1], depth + 1)), 2))
        if (isinstance(origin, type) and issubclass(origin, collections.abc.Iterable)) or _is_sequence(origin):
            return chance.some(lambda: self.of(arguments[0], depth + 1), 2, 1)
        if members := fields(annotation):
            chosen = [name for name, (_, required) in members.items() if required or chance.one_in(3)]
            return {name: self.field(name, members[name][0], depth + 1) for name in chosen}
        return self._plain(annotation)

    def _plain(self, annotation):
        chance = self._chance
        if annotation is bool:
            return chance.one_in(2)
        if annotation is str:
            return chance.text(valid=True)
        if annotation in (int, float):
            return chance.number() if chance.one_in(3) else annotation(chance.randrange(4))
        return chance.json(2, valid=True)


@cache
def fields(annotation):
    """The annotation of each, and whether it is required, by its name on the wire. Empty if it is no record."""
    if typing_extensions.is_typeddict(annotation):
        hints = typing_extensions.get_type_hints(annotation, include_extras=True)
        return {name: (hint, typing.get_origin(hint) is typing_extensions.Required) for name, hint in hints.items()}
    if (
        isinstance(annotation, type)
        and not typing.get_origin(annotation)
        and issubclass(annotation, pydantic.BaseModel)
    ):
        annotation.model_rebuild()
        return {
            info.alias or name: (info.annotation, info.is_required()) for name, info in annotation.model_fields.items()
        }
    return {}


def _is_sequence(origin):
    """The clients' own protocol for a sequence that is no string."""
    return getattr(origin, "__name__", "") == "SequenceNotStr"
