"""Changed copies of the tiny checkpoints."""

import json
import shutil

import torch
import transformers

from ollama_native.request import ModelSpec
from tests.families import tiny
from tests.families.compare import Comparison
from tests.families.oracle import Oracle, picture
from tests.formats.checkpoints import convert, edit_json
from tests.formats.towers import projector


def copied(family, tmp_path):
    return shutil.copytree(tiny.checkpoint(family), tmp_path / "tiny")


def edit_config(folder, section, **changes):
    """Without a section, those of the text model."""
    config = json.loads((folder / "config.json").read_text())
    (config[section] if section else config.get("text_config", config)).update(changes)
    edit_json(folder / "config.json", **config)


def both_sides(folder):
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    return ModelSpec("tiny", (convert(folder),), projectors=(projector(folder, "F32")[0],)), Oracle(folder, model)


def check(spec, oracle, sizes, **options):
    with Comparison(spec, oracle, **options) as model:
        for size in sizes:
            model.check(model.request("a[img-0]b", [picture(0, *size)], num_predict=1))
    return model.worst
