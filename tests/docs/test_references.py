"""What the manual names exists, also in the examples that cannot run here."""

import json
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from ollama_native.cluster.config import Config
from ollama_native.store.modelfile import Modelfile
from tests.docs import manual
from tests.models import ROOT
from tests.public import surface

every_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)

_NOT_READ = {"OLLAMA_NATIVE_", "OLLAMA_NATIVE_MAX_", "OLLAMA_NO_CLOUD", "OLLAMA_REMOTES"}
_OTHERS_FILES = {"convert_hf_to_gguf.py", "nvml.h"}
_PROGRAMS = re.compile(r"(\w+=\S+ )*(ollama-native|python|pytest|pip|cmake) ")


@every_page
def test_links_lead_somewhere(page):
    broken = []
    for link in manual.links(page):
        if not re.match("https?://", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in manual.anchors(target)):
                broken.append(link)
    assert not broken


def test_every_page_can_be_reached_from_the_readme():
    reached = [manual.PAGES[0]]
    for page in reached:
        targets = {(page.parent / link.partition("#")[0]).resolve() for link in manual.links(page)}
        reached += [each for each in manual.PAGES if each.resolve() in targets and each not in reached]
    assert not [page.name for page in manual.PAGES if page not in reached]


@every_page
def test_variables_exist(page):
    assert not set(re.findall(r"\bOLLAMA_[A-Z_]+", page.read_text("utf-8"))) - surface.variables() - _NOT_READ


@every_page
def test_source_files_exist(page):
    named = {span for span in manual.code_spans(page) if re.fullmatch(r"\w[\w/]*\.(py|h|cpp|js)", span)}
    assert not {name for name in named - _OTHERS_FILES if not _is_source(name)}


@every_page
def test_commands_and_their_flags_exist(page):
    scripts = [block.text for block in manual.blocks("sh") if ROOT / block.page == page]
    for script in scripts:
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    scripts += filter(_PROGRAMS.match, manual.code_spans(page))
    assert not [(words, fault) for text in scripts for words in manual.commands(text) for fault in _unknown(*words)]


@pytest.mark.parametrize(
    ("script", "unknown"),
    [
        ("A=1 ollama-native run x --verbose --loud && ollama-native fly", ["--loud", "fly"]),
        ("python -m tests.fuzz gguf --seed 1 --hours 2; python -m tests.fizz", ["--hours", "tests.fizz"]),
        ("pip install '.[convert,gpu]' -C cmake.args=--preset=cuda-9", ["cuda-9", "gpu"]),
        ("pytest tests/docs tests/dogs  # a user's", ["tests/dogs"]),
    ],
)
def test_a_wrong_command_is_noticed(script, unknown):
    assert [fault for words in manual.commands(script) for fault in _unknown(*words)] == unknown


def test_files_that_are_shown_can_be_read():
    for block in manual.blocks("json"):
        json.loads(block.text)
    configs = [yaml.safe_load(block.text) for block in manual.blocks("yaml")]
    assert [Config.parse(each["args"]) for config in configs for each in config.get("applications", ())]
    assert [Modelfile.parse(block.text) for block in manual.blocks("") if block.text.startswith("FROM ")]


def _is_source(name):
    """A page may name a file from any folder that holds it."""
    folders = ("python", "tests", "csrc", "compat", "benchmarks", "examples", "release")
    return (ROOT / name).exists() or any(any((ROOT / folder).rglob(name)) for folder in folders)


def _unknown(program, *words):
    text, flags = " ".join(words), [word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)]
    yield from sorted(set(re.findall(r"--preset[= ]([a-z][\w-]*)", text)) - surface.presets())
    if program == "pip":
        for extras in re.findall(r"(?:\.|ollama-native)\[(.*?)]", text):
            yield from sorted(set(extras.split(",")) - surface.extras())
    elif program == "pytest":
        paths = [word.partition("::")[0] for word in words if re.match("tests|compat|benchmarks|release", word)]
        yield from (path for path in paths if not any(ROOT.glob(path)))
    elif program == "ollama-native" and words:
        name = "" if words[0].startswith("-") else words[0]
        if not (parser := surface.parsers().get(name)):
            yield name
            return
        known = {flag for each in parser.params for flag in (*each.opts, *each.secondary_opts)}
        yield from (flag for flag in flags if flag not in {*known, "--help"})
    elif program == "python" and (script := re.match(r"-m ((?:tests|benchmarks)[\w.]*)|(examples/\S+)", text)):
        spec = script[1] and find_spec(script[1])
        path = Path(spec.origin) if spec else ROOT / (script[2] or script[1])
        if not path.exists():
            yield script[1] or script[2]
            return
        source = "".join(each.read_text() for each in (path.parent.glob("*.py") if path.stem == "__init__" else [path]))
        yield from (flag for flag in flags if flag != "-m" and f'"{flag}"' not in source)
