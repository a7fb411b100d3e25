"""Values of GGUF metadata that both the converter and the translation of Ollama's files need."""

MEAN, CLS, LAST, RANK = 1, 2, 3, 4
"""The types of pooling."""
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
"""The types of token."""
SIGMOID_GATING = 2
"""Of the router of experts."""
MOST_LAYERS = 512
"""That llama.cpp runs in a text model."""
CLIP_MEAN = [0.48145466, 0.4578275, 0.40821073]
CLIP_STD = [0.26862954, 0.26130258, 0.27577711]
"""By channel. Many image encoders keep CLIP's normalisation."""
