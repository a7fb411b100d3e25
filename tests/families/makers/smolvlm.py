"""SmolVLM, which is published under the architecture of Idefics3."""

import torch
import transformers

from tests.families.makers.parts import add_special, keep_scale, template, use_older_keys
from tests.formats import vocabularies
from tests.formats.checkpoints import edit_json
from tests.formats.reference import DECODER, saved

TILE_PIXELS, TILE_ROWS = 192, 9
_TOWER = {"hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
_TEMPLATE = template(
    "{{ message.role | capitalize }}: ", "<end_of_utterance>", "Assistant:", image="<image>", start="<|im_start|>"
)


def smolvlm(folder):
    names = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", "<|im_start|>"]
    names += [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    image, *_ = add_special(folder, vocabularies.byte_level(folder, "smollm"), names, chat_template=_TEMPLATE)
    settings = {
        "text_config": DECODER | {"model_type": "llama", "head_dim": 32, "pad_token_id": 0},
        "vision_config": _TOWER | {"image_size": TILE_PIXELS, "patch_size": 16},
        "scale_factor": 4,
        "image_token_id": image,
        "pad_token_id": 0,
    }
    model_class = transformers.Idefics3ForConditionalGeneration
    model = saved(folder, model_class, settings, adjust=keep_scale, dtype=torch.bfloat16)
    use_older_keys(folder)
    sizes = {"size": {"longest_edge": 2 * TILE_PIXELS}, "max_image_size": {"longest_edge": TILE_PIXELS}}
    transformers.Idefics3ImageProcessorPil(**sizes).save_pretrained(folder)
    edit_json(folder / "processor_config.json", image_seq_len=TILE_ROWS, processor_class="Idefics3Processor")
    return model
