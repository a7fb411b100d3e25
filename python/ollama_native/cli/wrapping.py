"""Word wrap for text that arrives in pieces, none of which is held back."""

import unicodedata

_TAB_COLUMNS = 8


class Wrapper:
    """Follows the cursor from the start of a line. A word that outgrows the line is erased and moved to the next."""

    def __init__(self) -> None:
        self._column = 0
        self._word = ""

    def wrap(self, text: str, columns: int) -> str:
        """What to send to a terminal of that width. Its last column stays free, as terminals differ on filling it."""
        return "".join(self._place(character, columns - 1) for character in text)

    def _place(self, character: str, limit: int) -> str:
        if character == "\n":
            self._column, self._word = 0, ""
            return character
        width = _TAB_COLUMNS - self._column % _TAB_COLUMNS if character == "\t" else _width(character)
        is_space = character in " \t"
        # Scripts of wide characters have no spaces, and may break anywhere.
        if is_space or width > 1:
            self._word = ""
        start = ""
        if self._column + width > limit:
            if is_space:
                return self._place("\n", limit)
            start = self._break_line()
        self._column += width
        if not is_space and width < 2:
            self._word += character
        return start + character

    def _break_line(self) -> str:
        width = sum(map(_width, self._word))
        if not 0 < width < self._column:
            self._column, self._word = 0, ""
            return "\n"
        self._column = width
        return f"\x1b[{width}D\x1b[K\n{self._word}"


def _width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
