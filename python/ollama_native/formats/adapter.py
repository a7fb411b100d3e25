"""Checks a LoRA adapter against its base model, so that a mismatch shows at `create` and not at the first request."""

from collections.abc import Sequence

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import Header, TensorInfo

EMBEDDINGS = "token_embd.weight"
OUTPUT = "output.weight"


def check_adapter(adapter: Header, base: Sequence[Header]) -> None:
    """`base` is the parts of the model. Raises `ModelFileError`."""
    label, metadata = str(adapter.path), adapter.metadata
    if (metadata.get("general.type"), metadata.get("adapter.type")) != ("adapter", "lora"):
        raise ModelFileError(f"{label} is not a LoRA adapter; a model or a projector goes in FROM")
    if "adapter.alora.invocation_tokens" in metadata:
        raise ModelFileError(f"{label} is an activated LoRA, which is not supported")
    if adapter.architecture != base[0].architecture:
        raise _misfit(label, f"it is for {adapter.architecture}, and the model is {base[0].architecture}")
    check_tensors(label, adapter.tensors, base)


def check_tensors(label: str, tensors: Sequence[TensorInfo], base: Sequence[Header]) -> None:
    base_shapes = {tensor.name: tensor.shape for part in base for tensor in part.tensors}
    pairs: dict[str, dict[str, tuple[int, ...]]] = {}
    for tensor in tensors:
        target, _, factor = tensor.name.rpartition(".")
        if factor in ("lora_a", "lora_b") and len(tensor.shape) > 1:
            pairs.setdefault(target, {})[factor] = tensor.shape
        elif not tensor.name.endswith("_norm.weight"):  # llama.cpp's converter copies norms, and its loader skips them.
            raise ModelFileError(f"{label} has the tensor {tensor.name}, which is no part of a LoRA")
    if not pairs:
        raise ModelFileError(f"{label} has no LoRA tensors")
    for target, pair in pairs.items():
        if len(pair) < 2:
            raise ModelFileError(f"{label} is incomplete: it has only one of the two factors of {target}")
        if target in (EMBEDDINGS, OUTPUT) and OUTPUT not in base_shapes:
            raise inapplicable(label, "it changes the embeddings or the output layer, which this model ties together")
        if target not in base_shapes:
            raise _misfit(label, f"the model has no tensor {target}")
        a, b, wanted = pair["lora_a"], pair["lora_b"], base_shapes[target]
        # Embeddings are looked up by row, so their first factor is stored transposed.
        rank, made = (a[0], (b[1], a[1])) if target == EMBEDDINGS else (a[1], (a[0], b[1], *b[2:]))
        if made != wanted or rank != b[0] or a[2:] != b[2:]:
            raise _misfit(label, f"its factors of {target} have shapes {a} and {b}, and the model's tensor {wanted}")


def _misfit(label: str, reason: str) -> ModelFileError:
    return ModelFileError(f"{label} does not fit the model: {reason}; FROM must name the model that it was trained on")


def inapplicable(label: str, reason: str) -> ModelFileError:
    return ModelFileError(f"{label} cannot be applied: {reason}; merge it into the model, and import the result")
