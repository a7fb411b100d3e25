"""How a sentence-transformers model makes one vector of many."""

from typing import Any, NamedTuple

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_values import CLS, LAST, MEAN

_MODES = {"mean": MEAN, "mean_tokens": MEAN, "cls": CLS, "cls_token": CLS, "lasttoken": LAST}


class Dense(NamedTuple):
    """A matrix that the pooled vector is multiplied by."""

    folder: str
    shape: tuple[int, int]


def read_pooling(checkpoint: Checkpoint, *, allow_dense: bool) -> int | None:
    """llama.cpp's pooling type, or `None` if the checkpoint names none."""
    pooling = None
    for module in checkpoint.json("modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            pooling = _mode(checkpoint, _config(checkpoint, module["path"]))
        elif kind not in ("Transformer", "Normalize") and not (kind == "Dense" and allow_dense and pooling):
            raise checkpoint.error(f"its sentence-transformers module {kind} is not supported")
    return pooling


def read_dense(checkpoint: Checkpoint) -> list[Dense]:
    layers = []
    for module in checkpoint.json("modules.json"):
        if module["type"].endswith(".Dense"):
            config = _config(checkpoint, module["path"])
            # sentence-transformers' defaults are a bias and tanh.
            if config.get("bias", True) or not config.get("activation_function", "").endswith(".Identity"):
                raise checkpoint.error(
                    f"its module {module['path']} has a bias or an activation, which is not supported"
                )
            layers.append(Dense(module["path"], (int(config["out_features"]), int(config["in_features"]))))
    return layers


def _config(checkpoint: Checkpoint, folder: str) -> Any:
    if (name := f"{folder}/config.json") not in checkpoint.files:
        raise checkpoint.error(f"it is incomplete: {name} is missing")
    return checkpoint.json(name)


def _mode(checkpoint: Checkpoint, config: Any) -> int:
    flagged = [key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]]
    modes = config.get("pooling_mode") or flagged
    mode = modes if isinstance(modes, str) else "+".join(modes)
    if mode not in _MODES:
        raise checkpoint.error(f'its pooling, "{mode}", is not supported; mean, cls and lasttoken are')
    return _MODES[mode]
