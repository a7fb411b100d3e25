"""How a sentence-transformers model makes one vector of many."""

from ollama_native.formats.checkpoint import Checkpoint

MEAN, CLS, LAST, RANK = 1, 2, 3, 4
_MODES = {"mean": MEAN, "mean_tokens": MEAN, "cls": CLS, "cls_token": CLS, "lasttoken": LAST}


def read_pooling(checkpoint: Checkpoint) -> int | None:
    """llama.cpp's pooling type, or `None` if the checkpoint names none."""
    pooling = None
    for module in checkpoint.json("modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            pooling = _mode(checkpoint, f"{module['path']}/config.json")
        elif kind not in ("Transformer", "Normalize"):
            raise checkpoint.error(f"its sentence-transformers module {kind} is not supported")
    return pooling


def _mode(checkpoint: Checkpoint, name: str) -> int:
    if name not in checkpoint.files:
        raise checkpoint.error(f"it is incomplete: {name} is missing")
    config = checkpoint.json(name)
    flagged = [key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]]
    modes = config.get("pooling_mode") or flagged
    mode = modes if isinstance(modes, str) else "+".join(modes)
    if mode not in _MODES:
        raise checkpoint.error(f'its pooling, "{mode}", is not supported; mean, cls and lasttoken are')
    return _MODES[mode]
