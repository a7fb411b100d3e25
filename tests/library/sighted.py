"""Tiny checkpoints of further families in Ollama's library, and what their image encoders give in transformers."""

import atexit
import copy
import io
import json
import shutil
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import normalizers

from ollama_native.native import core
from tests.families import tiny
from tests.families.makers.others import MISTRAL
from tests.families.makers.parts import add_special, keep_scale, use_older_keys
from tests.families.oracle import picture
from tests.formats import vocabularies
from tests.formats.checkpoints import edit_json
from tests.formats.reference import DECODER, errors, saved, tolerance

_TOWER = {"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 3}


class _Mistral3:
    sizes = ((140, 112), (56, 168))

    def __init__(self, folder):
        vocabulary = vocabularies.byte_level(folder, "tekken")
        image, _, _ = add_special(folder, vocabulary, ["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
        tower = _TOWER | {"model_type": "pixtral", "image_size": 168, "patch_size": 14, "hidden_act": "silu"}
        settings = {"text_config": MISTRAL | {"model_type": "mistral"}, "vision_config": tower}
        settings |= {"image_token_index": image, "tie_word_embeddings": False}
        self.model = _saved(folder, transformers.Mistral3ForConditionalGeneration, settings)
        use_older_keys(folder)
        self._process = transformers.PixtralImageProcessorPil(size={"longest_edge": 168}, patch_size=28)

    def features(self, image):
        """With the embedding of [IMG_BREAK] between its rows."""
        inputs = self._process([image], return_tensors="pt")
        (rows,) = self.model.get_image_features(**inputs).pooler_output
        grid = rows.reshape(*(int(side) // 28 for side in inputs.image_sizes[0]), -1)
        row_break = self.model.get_input_embeddings().weight[self.model.config.image_token_id + 1]
        return torch.cat([grid, row_break.expand(len(grid), 1, -1)], 1).flatten(0, 1)[:-1]


class _Llama4:
    sizes = ((112, 112), (112, 112))

    def __init__(self, folder):
        names = ["<|patch|>", "<|image_start|>", "<|image_end|>"]
        image, _, _ = add_special(folder, vocabularies.byte_level(folder, "o200k"), names)
        text = DECODER | {"head_dim": 16, "intermediate_size_mlp": 96, "num_local_experts": 16, "num_hidden_layers": 4}
        widths = dict.fromkeys(("projector_input_dim", "projector_output_dim", "vision_output_dim"), 128)
        tower = _TOWER | widths | {"intermediate_size": 384, "image_size": 112}
        settings = {"text_config": text, "vision_config": tower, "image_token_index": image}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Casting complex values")  # Of a table that is not saved.
            self.model = _saved(folder, transformers.Llama4ForConditionalGeneration, settings)
        use_older_keys(folder)

    def features(self, image):
        pixels = torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 127.5 - 1
        return self.model.get_image_features(pixels).pooler_output[0]


class _Gemma4:
    sizes = ((480, 336), (240, 672))

    def __init__(self, folder):
        names = ["<|image|>", "<|image>", "<image|>"]
        image, _, _ = add_special(folder, _without_a_prefix(folder), names)
        text = DECODER | {"head_dim": 32, "global_head_dim": 32, "hidden_size_per_layer_input": 0}
        text["final_logit_softcapping"] = 30.0
        tower = _TOWER | {"num_key_value_heads": 3, "head_dim": 32, "position_embedding_size": 3360}
        tower |= {"use_clipped_linears": True, "standardize": True}
        settings = {"text_config": text, "vision_config": tower, "image_token_id": image}
        self.model = _saved(folder, transformers.Gemma4ForConditionalGeneration, settings, adjust=self._adjust)
        for name, buffer in self.model.named_buffers():
            if name.endswith(("_min", "_max", "std_bias", "std_scale")):
                middle = {"min": -2, "max": 2, "bias": 0, "scale": 1}[name.rpartition("_")[2]]
                buffer.normal_(middle, 0.3).copy_(buffer.bfloat16())
        copy.deepcopy(self.model).to(torch.bfloat16).save_pretrained(folder)
        config = json.loads((folder / "config.json").read_text())
        edit_json(folder / "config.json", text_config=config["text_config"] | {"global_head_dim": 32})  # As published.
        self._process = transformers.Gemma4ImageProcessorPil(max_soft_tokens=70)

    @staticmethod
    def _adjust(name, parameter):
        keep_scale(name, parameter)
        if name.endswith("q_norm.weight"):
            parameter /= 32**0.5  # Its attention scores are not scaled.

    def features(self, image):
        inputs = self._process([image], return_tensors="pt")
        return self.model.get_image_features(inputs.pixel_values, inputs.image_position_ids).pooler_output[0]


def _without_a_prefix(folder):
    tokenizer = vocabularies.sentencepiece_style(folder)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    return tokenizer


def _saved(folder, model_class, settings, adjust=keep_scale):
    return saved(folder, model_class, settings, dtype=torch.bfloat16, adjust=adjust)


_MAKERS = {"mistral3": _Mistral3, "llama4": _Llama4, "gemma4": _Gemma4}
FAMILIES = list(_MAKERS)


@cache
def made(name):
    """Its `folder`, and the `features` that transformers gives for an image of one of its `sizes`."""
    root = Path(tempfile.mkdtemp(prefix="tiny-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    family = _MAKERS[name](root / name)
    family.folder = root / name
    return family


def checkpoint(name):
    return made(name).folder if name in _MAKERS else tiny.checkpoint(name)


def rows_of(path, data):
    """What a projector makes of an image. Any text model of the right width will do."""
    projector = core.Projector(path, core.Model(tiny.converted("mistral").weights), threads=1)
    image = Image.open(io.BytesIO(data))
    (tile,) = (part for part in projector.lay_out(*image.size, image.tobytes()) if isinstance(part, core.Tile))
    encoding = core.Encoding(projector, tile)
    while (rows := encoding.advance(60)) is None:
        pass
    return rows.values()


def assert_same_rows(path, name):
    """Returns the worst error. What follows the tower counts as a layer."""
    family, worst = made(name), 0.0
    for seed, size in enumerate(family.sizes):
        with torch.no_grad():
            expected = family.features(Image.open(io.BytesIO(data := picture(seed, *size)))).numpy()
        worst = np.maximum(worst, errors(rows_of(path, data), expected).max())
    assert worst < tolerance(_TOWER["num_hidden_layers"] + 1)
    return float(worst)
