"""Rewrites the spellings of Ollama's parser that Typer does not know."""

from collections.abc import Iterator, Sequence

from ollama_native.errors import InvalidRequestError

_SWITCHES = {
    *("--verbose", "--nowordwrap", "--hidethinking", "--insecure", "--truncate", "--experimental"),
    *("--license", "--modelfile", "--parameters", "--system", "--template", "--repair", "--json"),
}
_BOOLEANS = {**dict.fromkeys(["1", "t", "true"], True), **dict.fromkeys(["0", "f", "false"], False)}


def for_typer(words: Sequence[str]) -> list[str]:
    if not words or words[0] == "help":
        return [*words[1:2], "--help"]
    end = words.index("--") if "--" in words else len(words)
    return [*(new for word in words[:end] for new in _respelt(word)), *words[end:]]


def _respelt(word: str) -> Iterator[str]:
    flag, equals, value = word.partition("=")
    if word == "--think":
        yield "--think=true"  # The next word is never its value.
    elif equals and flag in ("-f", "-q"):
        yield from (flag, value)
    elif not equals or flag not in _SWITCHES:
        yield word
    elif value.lower() not in _BOOLEANS:
        raise InvalidRequestError(f'invalid value for {flag}: "{value}" (must be true or false)')
    elif _BOOLEANS[value.lower()]:
        yield flag
    elif flag == "--truncate":
        yield "--no-truncate"
