"""Reads the README and the pages of the manual."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from markdown_it import MarkdownIt

from tests.models import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_HERE_DOCUMENT = re.compile(r"<<'?(\w+)'?\n.*?^\1$", re.DOTALL | re.MULTILINE)
_ASSIGNMENT = re.compile(r"[A-Z_]+=.*", re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks(*languages):
    return [
        Block(page.relative_to(ROOT).as_posix(), token.map[0] + 1, token.info, token.content)
        for page in PAGES
        for token in _tokens(page)
        if token.type == "fence" and token.info in languages
    ]


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def code_spans(page):
    return [child.content for child in _inline(page) if child.type == "code_inline"]


def links(page):
    return [target for child in _inline(page) if (target := child.attrs.get("href") or child.attrs.get("src"))]


def anchors(page):
    """As GitHub makes them of the headings."""
    tokens, found = _tokens(page), []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return {name + (f"-{count}" if (count := found[:place].count(name)) else "") for place, name in enumerate(found)}


def commands(script):
    """The words of each simple command, from its program on."""
    script = re.sub(r"(^|\s)# .*", r"\1", _HERE_DOCUMENT.sub("", script).replace("\\\n", " "))
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    found = [[]]
    for word in lexer:
        if word and not word.strip(lexer.punctuation_chars):
            found.append([])
        elif found[-1]:
            found[-1].append(word)
        elif not _ASSIGNMENT.fullmatch(word):
            found[-1].append(word.removeprefix(".venv/bin/"))
    return [words for words in found if words]
