"""One `printf` verb applied to one string or number. Each function gives `None` for a verb that does not fit."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal

from ollama_native.chat.gotemplate.strings import from_code_point, is_stray_byte, quote, to_bytes


@dataclass(frozen=True)
class Spec:
    """`%[flags][width][.precision]verb`."""

    verb: str = "v"
    flags: str = ""
    width: int = 0
    precision: int | None = None
    names_fields: bool = False
    """`%+v`."""
    go_syntax: bool = False
    """`%#v`."""

    @property
    def zero_fills(self) -> bool:
        return "0" in self.flags and "-" not in self.flags

    def pad(self, text: str, zeros: bool = True) -> str:
        if "-" in self.flags:
            return text.ljust(self.width)
        return text.rjust(self.width, "0" if zeros and self.zero_fills else " ")

    def sign(self, negative: bool) -> str:
        return "-" if negative else "+" if "+" in self.flags else " " if " " in self.flags else ""


def format_string(text: str, spec: Spec) -> str | None:
    if spec.verb in "xX":
        return spec.pad(_hex_dump(to_bytes(text)[: spec.precision], spec))
    text = text[: spec.precision]
    if spec.verb == "q" or spec.go_syntax:
        if "#" in spec.flags and all(map(_fits_backquotes, set(text))):
            return spec.pad(f"`{text}`")
        return spec.pad(quote(text, ascii_only="+" in spec.flags))
    return spec.pad(text) if spec.verb in "vs" else None


def _fits_backquotes(character: str) -> bool:
    return character == "\t" or not (character < " " or character in "`\x7f\ufeff" or is_stray_byte(character))


def _hex_dump(data: bytes, spec: Spec) -> str:
    prefix = "0x" if "#" in spec.flags and data else ""
    text = prefix + (data.hex(" ").replace(" ", " " + prefix) if " " in spec.flags else data.hex())
    return text.upper() if spec.verb == "X" else text


def format_integer(number: int, spec: Spec) -> str | None:
    if spec.verb == "c":
        return spec.pad(from_code_point(number))
    if spec.verb == "q":
        return spec.pad(quote(from_code_point(number), "'", ascii_only="+" in spec.flags))
    if spec.verb == "U":
        text = "U+" + f"{number % 2**64:X}".zfill(max(4, spec.precision or 0))
        if "#" in spec.flags and 0 <= number <= 0x10FFFF and chr(number).isprintable():
            text += f" '{chr(number)}'"
        return spec.pad(text, zeros=False)
    if spec.verb not in "vdboOxX":
        return None
    if number == 0 and spec.precision == 0:
        return spec.pad("", zeros=False)
    sign = spec.sign(number < 0)
    digits = format(abs(number), {"v": "d", "O": "o"}.get(spec.verb, spec.verb))
    if spec.precision is not None:
        digits = digits.zfill(spec.precision)
    elif spec.zero_fills:
        digits = digits.zfill(spec.width - len(sign))
    if "#" in spec.flags and spec.verb in "bxX":
        digits = "0" + spec.verb + digits
    elif "#" in spec.flags and spec.verb in "oO" and digits[0] != "0":
        digits = "0" + digits
    return spec.pad(sign + ("0o" if spec.verb == "O" else "") + digits, zeros=False)


def format_float(number: float, spec: Spec) -> str | None:
    if spec.verb not in "vbeEfFgGxX":
        return None
    if math.isnan(number):
        return spec.pad(spec.sign(False) + "NaN", zeros=False)
    sign = spec.sign(math.copysign(1, number) < 0)
    if math.isinf(number):
        return spec.pad((sign or "+") + "Inf", zeros=False)
    digits = _magnitude(abs(number), spec)
    if spec.verb in "EGX":
        digits = digits.upper()
    return spec.pad(sign + (digits.rjust(spec.width - len(sign), "0") if spec.zero_fills else digits))


def format_complex(number: complex, spec: Spec) -> str | None:
    real = format_float(number.real, spec)
    return real and f"({real}{format_float(number.imag, replace(spec, flags=spec.flags + '+'))}i)"


def _magnitude(number: float, spec: Spec) -> str:
    verb, precision = spec.verb.lower(), spec.precision
    keep_point = "#" if "#" in spec.flags else ""
    if verb in "ef":
        return format(number, f"{keep_point}.{6 if precision is None else precision}{verb}")
    if verb == "b":
        exponent = max(math.frexp(number)[1] - 53, -1074) if number else -1074
        return f"{int(math.ldexp(number, -exponent))}p{exponent:+d}"
    if verb == "x":
        return _hex_float(number, spec)
    if precision is not None:
        return format(number, f"{keep_point}.{precision}g")
    return _shortest(number, bool(keep_point))


def _shortest(number: float, six_digits: bool) -> str:
    """The fewest digits that read back as the same number, with an exponent from 1e+06 up and below 0.0001."""
    exact = Decimal(repr(number))
    digits = "".join(map(str, exact.as_tuple().digits)).rstrip("0").ljust(6 if six_digits else 1, "0")
    exponent = exact.adjusted() if number else 0
    if not -4 <= exponent < 6:
        return f"{digits[0]}.{digits[1:]}".rstrip(".") + f"e{exponent:+03d}"
    if exponent < 0:
        return "0." + "0" * (-exponent - 1) + digits
    text = f"{digits[: exponent + 1].ljust(exponent + 1, '0')}.{digits[exponent + 1 :]}"
    return text if six_digits else text.rstrip(".")


def _hex_float(number: float, spec: Spec) -> str:
    precision, keep_point = spec.precision, "#" in spec.flags
    fraction, exponent = math.frexp(number)
    places = 13 if precision is None else min(precision, 13)
    mantissa = round(fraction * 2 * 16**places)
    if mantissa == 2 * 16**places:
        mantissa, exponent = mantissa // 2, exponent + 1
    digits = f"{mantissa:0{places + 1}x}"
    fewest = 4 if precision is None and keep_point and spec.verb == "x" else precision or 0
    tail = digits[1:].rstrip("0").ljust(fewest, "0")
    return f"0x{digits[0]}{'.' if tail or keep_point else ''}{tail}p{exponent - 1 if number else 0:+03d}"
