"""Prints text that others wrote without letting it steer the terminal."""

import sys

# A terminal obeys these, up to setting the clipboard. Without its ESC a sequence is plain text, however the stream
# was cut. C0 codes have pictures; the carriage return is dropped because replies often pair it with a line feed.
_HARMLESS = {
    **{code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"},
    **dict.fromkeys(range(0x7F, 0xA0), "\N{REPLACEMENT CHARACTER}"),
    ord("\r"): "",
}


def harmless(text: str) -> str:
    return text.translate(_HARMLESS)


def print_model_text(text: str) -> None:
    """Pipes and files get the text unchanged."""
    print(harmless(text) if sys.stdout.isatty() else text, end="", flush=True)


def print_note(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr)


def print_error(message: str) -> None:
    # Messages quote model files and servers.
    print("Error:", harmless(" ".join(line.strip() for line in message.splitlines())), file=sys.stderr)
