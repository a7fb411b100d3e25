"""Models of random weights with a vendor's own vocabulary and template, through the whole product."""

import jsonschema
import numpy as np
import pytest

from ollama_native import Model
from ollama_native.formats import ggml_types
from ollama_native.formats.gguf_file import TensorInfo, read_header
from ollama_native.formats.gguf_writer import encode, write
from tests import upstream
from tests.chat.replies import tool

VOCABULARIES = {
    "google-gemma-4-31B-it": ("gemma-4", "<|turn>"),
    "meta-llama-Llama-3.1-8B-Instruct": ("llama-bpe", "<|eot_id|>"),
}
WIDTH = 16
F32 = ggml_types.BY_NAME["F32"]
# Random weights would never end a free string.
TOOL = tool(
    "set_light",
    room={"type": "string", "maxLength": 6},
    level={"type": "integer", "minimum": 0, "maximum": 9},
    colours={"type": "array", "items": {"enum": ["red", "grün"]}, "minItems": 1, "maxItems": 2},
)


def write_model(path, name):
    metadata = read_header(upstream.models() / f"ggml-vocab-{VOCABULARIES[name][0]}.gguf").metadata
    sizes = {"context_length": 2048, "block_count": 1, "attention.head_count": 1}
    sizes |= dict.fromkeys(["embedding_length", "feed_forward_length"], WIDTH)
    values = {f"llama.{key}": value for key, value in {**sizes, "attention.layer_norm_rms_epsilon": 1e-5}.items()}
    values |= {"general.architecture": "llama", "tokenizer.chat_template": upstream.template(name)}
    encoded = {key: value for key, value in metadata.encoded.items() if key.startswith("tokenizer.")}
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = {"token_embd": (WIDTH, len(metadata["tokenizer.ggml.tokens"]))}
    shapes |= {f"blk.0.{matrix}": (WIDTH, WIDTH) for matrix in matrices}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (WIDTH,))
    random = np.random.default_rng(0)
    tensors = [
        (TensorInfo(f"{key}.weight", shape, F32), [random.standard_normal(shape, np.float32).tobytes()])
        for key, shape in shapes.items()
    ]
    path.write_bytes(b"".join(write(encoded | {key: encode(value) for key, value in values.items()}, tensors).chunks))
    return path


@pytest.mark.parametrize("name", VOCABULARIES)
def test_a_required_call_is_valid_and_its_result_stays_text(name, tmp_path):
    chat = [{"role": "user", "content": "Light, please."}]
    thinking = {} if "Llama" in name else {"think_budget": 3}
    with Model(write_model(tmp_path / "random.gguf", name), num_predict=200, seed=0) as model:
        reply = model.chat(chat, tools=[TOOL], tool_choice="required", parallel_tool_calls=False, **thinking)
        (call,) = reply.tool_calls
        jsonschema.validate(call.arguments, TOOL["function"]["parameters"])
        assert (reply.text, reply.done_reason, reply.warnings) == ("", "stop", ())
        assert bool(reply.thinking) == bool(thinking)

        def prompt_tokens(result):
            turn = {"role": "assistant", "tool_calls": [{"function": {"name": call.name, "arguments": call.arguments}}]}
            messages = [*chat, turn, {"role": "tool", "content": result}]
            return model.chat(messages, tools=[TOOL], num_predict=1).prompt_tokens

        special = VOCABULARIES[name][1]
        assert len(model.tokenize(special * 4)) < 6
        assert prompt_tokens(special * 4) > prompt_tokens("a") + 8
