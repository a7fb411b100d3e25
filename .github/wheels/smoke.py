"""Checks an installed wheel: what it holds, and that it answers with no GPU, in this process and in a worker."""

import os
import re
from importlib import metadata

from ollama_native import Model

MODEL = "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct"
VENDORS = re.compile(r"(lib)?(nvcuda|cuda|cublas|amdhip|hipblas|rocblas|hsa-|vulkan).*\.(so|dll|dylib)", re.IGNORECASE)

names = [file.name for file in metadata.files("ollama-native") or ()]
for library in {"cpu", os.environ.get("WHEEL_LIBRARY", "cpu")}:
    assert any(name.startswith(f"ollama-native-ggml-{library}") for name in names), f"no {library} back end"
assert "main.js" in names, "no chat page"
assert not (bundled := list(filter(VENDORS.match, names))), f"the wheel carries {bundled}"

for isolate in (False, True):
    with Model(MODEL, isolate=isolate, num_gpu=0, temperature=0) as model:
        reply = model.generate("1, 2, 3, 4, 5, 6, 7, 8,", raw=True, num_predict=3)
        print(f"{model.backend}: {reply.text!r}")
        assert reply.text == " 9,"
