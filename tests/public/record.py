"""Compares the public surface with `record.txt`, to which lines are only ever added."""

import re
from pathlib import Path

PATH = Path(__file__).with_name("record.txt")
COMMAND = "python -m tests.public"

_HEADING = f"# What programs may rely on. `{COMMAND}` adds lines. Once released, none is changed or removed."
_REQUIRED = re.compile(r"(.*): (argument|keyword|field|flag) (?!.* = ).*")


def read(path=PATH):
    return set(path.read_text("utf-8").splitlines()) - {_HEADING}


def broken(recorded, present):
    """Why a program that was written for `recorded` could fail now."""
    # What was required may gain a default.
    kept = present | {line.partition(" = ")[0] for line in present}
    demands = [line for line in present - recorded if (found := _REQUIRED.fullmatch(line)) and found[1] in recorded]
    return [
        *(f"gone or changed: {line}" for line in sorted(recorded - kept)),
        *(f"new, and has no default: {line}" for line in sorted(demands)),
    ]


def complaint(faults):
    advice = "Programs rely on these. Keep each working, and offer what is new beside it."
    return "\n".join([*faults, advice])


def add(present, path=PATH):
    """Returns the new lines. Raises `SystemExit`, having written nothing, if anything is broken."""
    recorded = read(path)
    if faults := broken(recorded, present):
        raise SystemExit(complaint(faults))
    lines = sorted(recorded | present, key=_order)
    path.write_text("".join(f"{line}\n" for line in [_HEADING, *lines]), "utf-8")
    return [line for line in lines if line not in recorded]


def _order(line):
    subject, _, fact = line.partition(": ")
    return subject, re.sub(r"\d+", lambda number: number[0].zfill(3), fact)
