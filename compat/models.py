"""What the shared store holds, and requests whose answers are certain enough to compare to the letter."""

import gguf
import numpy as np

CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
ONE_THREAD = {"num_thread": 1}
"""Compute threads spin, so more of them crawl on a busy machine."""

TEXT_RECIPE = {
    "template": CHATML,
    "system": "You are a helpful assistant.",
    "license": "Free to test.",
    # Ollama 0.24's default penalty is 1.1. Later versions and we have none.
    "parameters": {"temperature": 0, "repeat_penalty": 1, "num_predict": 6, "num_ctx": 256, **ONE_THREAD},
}

TEXT, EMBEDDER, TINY = "text-by-ollama", "embedder-by-ollama", "tiny"
OUR_TEXT, OUR_EMBEDDER = "text-by-native", "embedder-by-native"

QUESTION = "What is the capital of France?"
ANSWER = "The capital of France is Paris"
MESSAGES = [{"role": "user", "content": QUESTION}]
SCHEMA = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}


def write_tiny(path):
    """The least that both will load: a token for each byte, and weights that say nothing."""
    width, tokens = 32, ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([gguf.TokenType.UNKNOWN] + [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.BYTE] * 256)
    shapes = {"token_embd": (len(tokens), width)}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (width,))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        shapes[f"blk.0.{name}"] = (width, width)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
