"""What transformers makes of a prompt and its images."""

import io
import re

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from transformers.models.idefics3.processing_idefics3 import Idefics3Processor

from tests.formats.reference import tolerance


def picture(seed, width, height):
    """A PNG of coloured blobs under some noise, so that neither a patch nor an average of patches is like another."""
    random = np.random.default_rng(seed)
    blobs = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    pixels = np.clip(np.asarray(blobs) + random.normal(0, 20, (height, width, 3)), 0, 255)
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


class Oracle:
    """A checkpoint's folder and its model in transformers. In a prompt, `[img-N]` stands for an image."""

    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.image_token = getattr(model.config, "image_token_id", None)
        self.vocab_size = model.config.get_text_config().vocab_size
        self._text_layers = model.config.get_text_config().num_hidden_layers
        self._eyes = None
        if (folder / "preprocessor_config.json").exists():
            self._eyes = _EYES.get(model.config.model_type, _Qwen)(folder, model.config)

    def tolerance(self, *, images=False):
        """An image also passes through the layers of the tower, and through the projector, which counts as one."""
        return tolerance(self._text_layers + (self._eyes.layers + 1 if images else 0))

    def picture(self, seed, *, tall=False):
        """Of a size that the family takes without resizing. Gemma's are all square."""
        return picture(seed, *self._eyes.sizes[tall])

    def tokens(self, prompt, images=()):
        text = re.sub(r"\[img-(\d+)\]", lambda tag: self._eyes.text(_opened(images[int(tag[1])])), prompt)
        return self.tokenizer.encode(text).ids

    def logits(self, tokens, images=(), **inputs):
        """A row for each token. `images` are in the order of their rows, and `inputs` override the model's."""
        ids = torch.tensor([tokens])
        seen = self._eyes.inputs([_opened(image) for image in images], ids == self.image_token) if images else {}
        with torch.no_grad():
            return self.model(ids, use_cache=False, **seen | inputs).logits[0].numpy()

    def embedding(self, text):
        """EmbeddingGemma's: the mean of the rows through both dense layers, at unit length."""
        with torch.no_grad():
            vector = self.model(torch.tensor([self.tokens(text)])).last_hidden_state[0].mean(0).numpy()
        for name in "2_Dense", "3_Dense":
            vector = load_file(self.folder / name / "model.safetensors")["linear.weight"] @ vector
        return vector / np.linalg.norm(vector)


def _opened(data):
    return Image.open(io.BytesIO(data))


class _Gemma:
    def __init__(self, folder, config):
        self._process = transformers.Gemma3ImageProcessorPil.from_pretrained(folder)
        self._rows = config.mm_tokens_per_image
        self.layers = config.vision_config.num_hidden_layers
        self.sizes = [(config.vision_config.image_size,) * 2] * 2

    def text(self, _):
        return f"\n\n<start_of_image>{'<image_soft_token>' * self._rows}<end_of_image>\n\n"

    def inputs(self, images, is_row):
        pixels = self._process(images, return_tensors="pt").pixel_values
        return {"pixel_values": pixels, "token_type_ids": is_row.long()}


class _Qwen:
    def __init__(self, folder, config):
        self._process = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
        self.layers = config.vision_config.depth
        row = 2 * config.vision_config.patch_size
        self.sizes = [(6 * row, 5 * row), (3 * row, 7 * row)]  # Neither is a whole number of Qwen2.5-VL's windows.

    def text(self, image):
        rows = int(self._process([image], return_tensors="pt").image_grid_thw.prod()) // 4
        return f"<|vision_start|>{'<|image_pad|>' * rows}<|vision_end|>"

    def inputs(self, images, is_row):
        return {**self._process(images, return_tensors="pt"), "mm_token_type_ids": is_row.long()}


class _Tiles:
    fake_image_token, image_token, global_image_tag = "<fake_token_around_image>", "<image>", "<global-img>"

    def __init__(self, folder, config):
        self._process = transformers.Idefics3ImageProcessorPil.from_pretrained(folder)
        self.layers, tile = config.vision_config.num_hidden_layers, config.vision_config.image_size
        self.image_seq_len = (tile // config.vision_config.patch_size // config.scale_factor) ** 2
        self.sizes = [(2 * tile, tile), (tile, 2 * tile)]

    def text(self, image):
        return Idefics3Processor.replace_image_token(self, self._process([[image]], return_row_col_info=True), 0)

    def inputs(self, images, _):
        return dict(self._process([images], return_tensors="pt"))


_EYES = {"gemma3": _Gemma, "idefics3": _Tiles, "smolvlm": _Tiles}
