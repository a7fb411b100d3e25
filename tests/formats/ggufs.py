"""Small GGUF files from the `gguf` package's writer, which shares no code with ours. They hold no runnable model."""

import gguf
import numpy as np


def write_gguf(path, *, architecture="llama", seed=0, parts=1, words=100, alignment=None):
    """Returns the paths of the parts. With several, `path` gets the usual -0000N-of-0000M endings."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=0 if parts == 1 else 6 // parts)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_token_list([f"wörd{index}" for index in range(words)])
    writer.add_token_scores([-0.5 * index for index in range(words)])
    writer.add_add_bos_token(True)
    random = np.random.default_rng(seed)
    for index in range(6):
        # All but the last need padding.
        shape = (8, 64) if index == 5 else (index + 3, 67)
        writer.add_tensor(f"blk.{index}.ffn_up.weight", random.normal(size=shape).astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tuple(writer.format_shard_names(path))


def tensors_of(*paths):
    return {tensor.name: tensor.data.tobytes() for path in paths for tensor in gguf.GGUFReader(path).tensors}
