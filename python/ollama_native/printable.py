"""Makes text that others wrote safe to show on a terminal or to put in a log."""

# A terminal obeys these, up to setting the clipboard. Without its ESC a sequence is plain text, however the stream
# was cut. C0 codes have pictures; the carriage return is dropped because replies often pair it with a line feed.
_HARMLESS = {
    **{code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"},
    **dict.fromkeys(range(0x7F, 0xA0), "\N{REPLACEMENT CHARACTER}"),
    # A stream that escapes surrogates would write these as the raw bytes of the codes above.
    **dict.fromkeys(range(0xDC80, 0xDCA0), "\N{REPLACEMENT CHARACTER}"),
    ord("\r"): "",
}


def harmless(text: str) -> str:
    """`text` with no control character but line feeds and tabs. Pieces of a stream can be passed one by one."""
    return text.translate(_HARMLESS)


def one_line(text: str) -> str:
    """`harmless`, and unable to pass for a second message."""
    return harmless(" ".join(line.strip() for line in text.splitlines()))


def masked(text: str) -> str:
    """Stricter than `harmless`, for a name: "?" also takes the place of line breaks and of invisible characters."""
    return "".join(character if character.isprintable() else "?" for character in text)


def guard_log() -> None:
    """For our own programs: make harmless whatever is logged to standard error, tracebacks included."""
    import logging

    class Harmless(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return harmless(super().format(record))

    if logging.lastResort:
        logging.lastResort.setFormatter(Harmless())
