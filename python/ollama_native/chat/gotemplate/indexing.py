"""`len`, `index` and `slice`. On strings they count bytes."""

from ollama_native.chat.gotemplate.faults import TemplateError
from ollama_native.chat.gotemplate.strings import from_bytes, to_bytes
from ollama_native.chat.gotemplate.values import Byte, Slice, entry, is_integer, type_of


def length(item: object) -> int:
    if isinstance(item, str):
        return len(item) if item.isascii() else len(to_bytes(item))
    if isinstance(item, list | dict):
        return len(item)
    raise TemplateError(f"len of type {type_of(item).name}")


def index(item: object, *keys: object) -> object:
    if item is None:
        raise TemplateError("index of untyped nil")
    for key in keys:
        if isinstance(item, list):
            item = item[_position(key, len(item) - 1)]
        elif isinstance(item, str):
            data = to_bytes(item)
            item = Byte(data[_position(key, len(data) - 1)])
        elif not isinstance(item, dict):
            raise TemplateError(f"can't index item of type {type_of(item).name}")
        elif isinstance(key, str):
            item = entry(item, key)
        else:
            raise TemplateError(f"key has type {type_of(key).name}; should be string")
    return item


def slice_of(item: object, *bounds: object) -> object:
    if isinstance(item, str):
        if len(bounds) == 3:
            raise TemplateError("cannot 3-index slice a string")
        data = to_bytes(item)
        return from_bytes(data[_span(bounds, len(data))])
    if not isinstance(item, list):
        raise TemplateError(f"can't slice item of type {type_of(item).name}")
    part = item[_span(bounds, len(item))]
    return Slice(item.go_type, None if item.is_nil else part) if isinstance(item, Slice) else part


def _span(bounds: tuple[object, ...], size: int) -> slice:
    given = [_position(bound, size) for bound in bounds]
    positions = given + [0, size][len(given) :]
    if positions != sorted(positions):
        raise TemplateError(f"invalid slice indexes: {given} are out of order")
    return slice(positions[0], positions[1])


def _position(key: object, highest: int) -> int:
    if not (isinstance(key, int) and is_integer(key)):
        raise TemplateError(f"cannot index slice/array with type {type_of(key).name}")
    if not 0 <= key <= highest:
        raise TemplateError(f"index out of range: {key}")
    return key
