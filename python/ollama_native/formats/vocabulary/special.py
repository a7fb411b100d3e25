"""The tokens that begin and end a text, and the chat templates."""

from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.vocabulary.tokenizer import Tokenizer


def decoder_tokens(tokenizer: Tokenizer, size: int) -> dict[str, Value]:
    first, last = _wrapping(tokenizer)
    # The token that the tokenizer appends comes first, since llama.cpp appends whichever is called EOS.
    starts, ends = _ids(tokenizer, "bos", first, size), _ids(tokenizer, "eos", last, size)
    values: dict[str, Value] = {"add_bos_token": first is not None, "add_eos_token": last is not None}
    if starts:
        values["bos_token_id"] = starts[0]
    # llama.cpp has three places for tokens that end a reply, and knows the usual others by their text.
    values.update(zip(("eos_token_id", "eot_token_id", "eom_token_id"), ends, strict=False))
    if len(ends) > 1:
        values["eos_token_ids"] = ends  # Ollama's key for all of them.
    for role, key in ("unk", "unknown_token_id"), ("pad", "padding_token_id"):
        if (index := tokenizer.named(role)) is not None and index < size:
            values[key] = index
    return values


def encoder_tokens(tokenizer: Tokenizer) -> dict[str, Value]:
    values: dict[str, Value] = {
        "add_bos_token": True,
        "add_eos_token": True,
        "token_type_count": tokenizer.checkpoint.config.get("type_vocab_size", 2),
    }
    for role, keys in {
        "cls": ("bos", "cls"),
        "sep": ("eos", "seperator"),  # Misspelt in the format.
        "unk": ("unknown",),
        "pad": ("padding",),
        "mask": ("mask",),
    }.items():
        if (index := tokenizer.named(role)) is not None:
            values |= {f"{key}_token_id": index for key in keys}
        elif role in ("cls", "sep", "unk"):
            raise tokenizer.checkpoint.error(f"its vocabulary has no {role}_token")
    return values


def chat_templates(tokenizer: Tokenizer) -> dict[str, Value]:
    checkpoint = tokenizer.checkpoint
    stated = tokenizer.config.get("chat_template") or checkpoint.json("chat_template.json").get("chat_template") or []
    templates = {"default": stated} if isinstance(stated, str) else {item["name"]: item["template"] for item in stated}
    for name in checkpoint.files:
        if name.endswith(".jinja"):
            variant = name.removesuffix(".jinja").partition("/")[2]
            templates[variant or "default"] = checkpoint.text(name)
    values: dict[str, Value] = {}
    if "default" in templates:
        values["tokenizer.chat_template"] = templates.pop("default")
    if templates:
        values["tokenizer.chat_templates"] = list(templates)
    return values | {f"tokenizer.chat_template.{name}": template for name, template in templates.items()}


def _wrapping(tokenizer: Tokenizer) -> tuple[int | None, int | None]:
    """The tokens that the tokenizer puts before and after every text."""
    for step in tokenizer.steps("post_processor"):
        if step["type"] == "TemplateProcessing":
            sides: list[list[int]] = [[]]
            for piece in step["single"]:
                if "Sequence" in piece:
                    sides.append([])
                else:
                    sides[-1] += step["special_tokens"][piece["SpecialToken"]["id"]]["ids"]
            before, after = sides
            if len(before) > 1 or len(after) > 1:
                raise tokenizer.checkpoint.error("its tokenizer adds several tokens at one end of a text")
            return next(iter(before), None), next(iter(after), None)
    first, last = (
        tokenizer.named(role) if tokenizer.config.get(f"add_{role}_token") else None for role in ("bos", "eos")
    )
    return first, last


def _ids(tokenizer: Tokenizer, role: str, preferred: int | None, size: int) -> list[int]:
    """Every token that some file gives this role, the most trusted first."""
    found = [preferred, tokenizer.named(role)]
    checkpoint = tokenizer.checkpoint
    for config in checkpoint.json("generation_config.json"), checkpoint.config, checkpoint.text_config:
        stated = config.get(f"{role}_token_id")
        if stated is not None:
            found += stated if isinstance(stated, list) else [stated]
            break
    return list(dict.fromkeys(index for index in found if index is not None and 0 <= index < size))
