import ast
from pathlib import Path

import ollama_native
from ollama_native.native import core


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_stubs_name_what_the_module_has():
    """If this fails, run `pybind11-stubgen ollama_native._core -o python`."""
    stubs = ast.parse(Path(ollama_native.__file__).with_name("_core.pyi").read_text())
    declared = {node.name: node for node in stubs.body if hasattr(node, "name")}
    assert public(declared) == public(vars(core))
    for name, node in declared.items():
        if isinstance(node, ast.ClassDef):
            assert public(getattr(member, "name", "_") for member in node.body) == public(vars(getattr(core, name)))
