"""A pattern for each format of a string. llguidance's own allow, for one, a 29th of February in any year."""

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = rf"(?:{_YEAR}-{_DAY}|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?(?:Z|[+-]{_CLOCK})"
# RFC 3339 skips no unit between two others.
_HOURS = r"T(?:\d{1,5}H(?:\d{1,5}M(?:\d{1,7}S)?)?|\d{1,5}M(?:\d{1,7}S)?|\d{1,7}S)"
_DAYS = r"(?:\d{1,4}Y(?:\d{1,4}M(?:\d{1,5}D)?)?|\d{1,4}M(?:\d{1,5}D)?|\d{1,5}D)"

_HEX = "[0-9a-fA-F]"
_UUID = "[0-9a-f]{8}-[0-9a-f]{4}-VERSION[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_HEXTET = f"{_HEX}{{1,4}}"


def _hextets(most: int) -> str:
    return f"(?:{_HEXTET}(?::{_HEXTET}){{0,{most - 1}}})?" if most else ""


_IPV6 = f"(?:{_HEXTET}(?::{_HEXTET}){{7}}|{'|'.join(f'{_hextets(n)}::{_hextets(7 - n)}' for n in range(8))})"
_IPV4_INTERFACE = rf"{_IPV4}/(?:3[0-2]|[12]?\d)"
_IPV6_INTERFACE = rf"{_IPV6}/(?:12[0-8]|1[01]\d|[1-9]?\d)"


def _ipv4_network(bits: int) -> str:
    """No bit may be set after the prefix."""
    whole, part = divmod(bits, 8)
    split = [f"(?:{'|'.join(map(str, range(0, 256, 256 >> part)))})"] if part else []
    return r"\.".join([*["OCTET"] * whole, *split, "0", "0", "0", "0"][:4]) + f"/{bits}"


def _ipv6_network(bits: int) -> str:
    whole, part = divmod(bits, 16)
    split = f"|(?:{_HEXTET}:){{{whole}}}{_HEX}{{1,{part // 4}}}{'0' * (4 - part // 4)}" if part and whole < 7 else ""
    return f"(?:{_hextets(whole)}{split})::/{bits}"


_IPV4_NETWORK = "|".join(map(_ipv4_network, range(33))).replace("OCTET", _OCTET)
_IPV6_NETWORK = "|".join([*map(_ipv6_network, range(0, 128, 4)), f"{_IPV6}/128"])

_LABEL = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_MAILBOX = r"[\w!#$%&'*+/=?^`{|}~-]+"
_EMAIL = rf"{_MAILBOX}(?:\.{_MAILBOX})*@(?:{_LABEL}\.)+[a-zA-Z]{{2,63}}"

_PORT = r"(?:[1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
# A last label of digits alone would be read as part of an address.
_SERVER = rf"(?:(?:[\w-]+\.)*\d*[a-zA-Z_-][\w-]*|{_IPV4}|\[{_IPV6}\])"
_USER = rf"(?:[\w.~!$&'()*+,;=:-]|%{_HEX}{{2}})+@"
_IN_PATH = rf"(?:[\w.~!$&'()*+,;=:@-]|%{_HEX}{{2}})"
_PATH = f"(?:/{_IN_PATH}*)*"
_QUERY = rf"(?:\?(?:{_IN_PATH}|[/?])*)?(?:#(?:{_IN_PATH}|[/?])*)?"
_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]*"
_URL = rf"{_SCHEME}://(?:{_USER})?{_SERVER}(?::{_PORT})?{_PATH}{_QUERY}"
_URI = f"{_URL}|{_SCHEME}:(?:/|///)?{_IN_PATH}+{_PATH}{_QUERY}"
_URI_REFERENCE = rf"{_URI}|/?(?:[\w.~-]+{_PATH})?{_QUERY}"

_BASE64 = "(?:DIGIT{4})*(?:DIGIT[AQgw]==|DIGIT{2}[AEIMQUYcgkosw048]=)?"
_POINTER = "(?:/(?:[^/~]|~[01])*)*"

_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|\d{{1,4}}W)",
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    **{f"uuid{version}": _UUID.replace("VERSION", str(version)) for version in range(1, 9)},
    **dict.fromkeys(("email", "idn-email"), _EMAIL),
    "name-email": f"(?:[a-zA-Z]+ ){{1,4}}<{_EMAIL}>|{_EMAIL}",
    **dict.fromkeys(("hostname", "idn-hostname"), rf"{_LABEL}(?:\.{_LABEL})*"),
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "ipv4interface": _IPV4_INTERFACE,
    "ipv6interface": _IPV6_INTERFACE,
    "ipvanyinterface": f"{_IPV4_INTERFACE}|{_IPV6_INTERFACE}",
    "ipv4network": _IPV4_NETWORK,
    "ipv6network": _IPV6_NETWORK,
    "ipvanynetwork": f"{_IPV4_NETWORK}|{_IPV6_NETWORK}",
    **dict.fromkeys(("uri", "iri"), _URI),
    **dict.fromkeys(("url", "multi-host-uri"), _URL),
    **dict.fromkeys(("uri-reference", "iri-reference"), _URI_REFERENCE),
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d*)(?:#|{_POINTER})",
    **dict.fromkeys(("base64", "byte"), _BASE64.replace("DIGIT", "[A-Za-z0-9+/]")),
    "base64url": _BASE64.replace("DIGIT", r"[\w-]"),
    "jwt": r"eyJ[\w-]+\.[\w-]+\.[\w-]*",
    # Protocol buffers write these as strings. The top of each range is left out.
    "int32": r"0|-?(?:[1-9]\d{0,8}|1\d{9})",
    "uint32": r"0|[1-9]\d{0,8}|[1-3]\d{9}",
    "int64": r"0|-?(?:[1-9]\d{0,17}|[1-8]\d{18})",
    "uint64": r"0|[1-9]\d{0,18}|1[0-7]\d{18}",
    "fraction": r"-?(?:0|[1-9]\d*)(?:/[1-9]\d*|\.\d+)?",
}
FORMATS = {name: f"^(?:{pattern})$" for name, pattern in _PATTERNS.items()}
