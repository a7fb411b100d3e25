"""The scripts in examples/, on the small real models. tests/cluster runs the one that needs Ray."""

import runpy
import sys

import pytest

from tests.models import EMBEDDING_MODEL, RERANK_MODEL, ROOT, TEXT_MODEL, VISION_MODEL, pulled


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments, models):
        for model in models:
            pulled(model)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_retrieval(example):
    source, answer = example("retrieval.py", models=[EMBEDDING_MODEL, RERANK_MODEL, TEXT_MODEL]).split("\n", 1)
    assert source == "Source: On Saturday the library closes at 2 pm."
    assert "2 pm" in answer.lower()


def test_tool_loop(example):
    printed = example("tool_loop.py", "What is the weather in Oslo?", TEXT_MODEL, models=[TEXT_MODEL])
    assert printed.startswith("Called weather with {'city': 'Oslo'}: Snow, -4 degrees\n")
    assert printed.partition("Answer:")[2].strip()


def test_read_image(example):
    assert "open" in example("read_image.py", models=[VISION_MODEL]).lower()
