"""Mistral 3's tower against transformers."""

import io

import pytest
import torch
import transformers
from PIL import Image

from ollama_native.request import ModelSpec, Request
from tests.families.makers.parts import add_special, keep_scale
from tests.families.oracle import picture
from tests.families.probe import Probe
from tests.formats import vocabularies
from tests.formats.checkpoints import convert
from tests.formats.reference import DECODER, errors, saved, tolerance
from tests.formats.towers import projector

TOWER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
PATCH, LONGEST = 14, 112


@pytest.mark.parametrize("biased", [False, True])
def test_images_of_any_shape_give_the_logits_of_transformers(tmp_path, biased, record_property):
    tokenizer = vocabularies.byte_level(folder := tmp_path / "tiny", "tekken")
    row, _, _ = add_special(folder, tokenizer, ["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    settings = {
        "text_config": DECODER | {"model_type": "mistral", "head_dim": 32, "sliding_window": None},
        "vision_config": TOWER | {"patch_size": PATCH, "image_size": LONGEST, "hidden_act": "silu"},
        "image_token_index": row,
        "multimodal_projector_bias": biased,
    }
    reference = saved(folder, transformers.Mistral3ForConditionalGeneration, settings, adjust=keep_scale)
    process = transformers.PixtralImageProcessorPil(size={"longest_edge": LONGEST}, patch_size=PATCH)
    process.save_pretrained(folder)
    with Probe(ModelSpec("tiny", (convert(folder),), projectors=(projector(folder, "F32")[0],))) as model:
        for sizes in [(45, 70)], [(300, 131)], [(84, 56), (56, 112)]:
            images = tuple(picture(seed, *size) for seed, size in enumerate(sizes))
            seen = process([Image.open(io.BytesIO(data)) for data in images], patch_size=2 * PATCH, return_tensors="pt")
            grids = (map(int, pixels // (2 * PATCH)) for pixels in torch.as_tensor(seen.image_sizes))
            texts = (f"{'[IMG_BREAK]'.join(['[IMG]' * width] * height)}[IMG_END]b" for height, width in grids)
            tokens = tokenizer.encode(f"a{''.join(texts)}").ids
            with torch.no_grad():
                wanted = reference(torch.tensor([tokens]), **seen).logits[0, -1].numpy()
            prompt = "a" + "".join(f"[img-{index}]b" for index in range(len(images)))
            (reply,) = model.ask(Request(prompt, raw=True, images=images, options={"num_predict": 1}))
            record_property("error", error := errors(reply.samples[0].logits, wanted))
            assert len(reply.prompt) == len(tokens)
            assert error < tolerance(DECODER["num_hidden_layers"] + TOWER["num_hidden_layers"] + 1)
