"""What is known never to run here, and what to use instead. A pull, a create and a request all give these words."""

from ollama_native.errors import ModelFileError

# These two start as Ollama's do, since clients may look for those words.
MLX = (
    "this model requires MLX support, but the MLX runtime is not available; choose a tag with GGUF weights, "
    "such as one that ends in q4_K_M, or the safetensors that it was made from, as hf.co/OWNER/NAME"
)
IMAGE_GENERATION = (
    "image generation models are not currently supported; draw with diffusers or stable-diffusion.cpp, "
    "or ask about an image with a vision model such as gemma3"
)

_MLLAMA = (
    'the architecture "mllama" (Llama 3.2 Vision) is not supported; '
    "for images use gemma3 or qwen3-vl, and for text llama3.1, which it was built on"
)
_SOLAR = 'the architecture "solar" (Solar Pro) is not supported; use solar:10.7b, which is a Llama, or qwen3'
_IMAGE_GENERATORS = ("aura", "flux", "hidream", "lumina2", "qwen_image", "sd1", "sd3", "sdxl")
_NOT_CAUSAL = "encoder-decoder and diffusion models are not supported; use a chat model such as qwen3 or gemma3"
# llama.cpp's converter takes these, so their weights would be fetched and converted in vain.
_ENCODER_DECODERS = (
    "T5ForConditionalGeneration",
    "MT5ForConditionalGeneration",
    "UMT5ForConditionalGeneration",
    "T5WithLMHeadModel",
    "UMT5Model",
)
_TEXT_DIFFUSERS = ("DreamModel", "LLaDAModelLM", "LLaDAMoEModel", "LLaDAMoEModelLM", "RND1")
_ARCHITECTURES = {
    **dict.fromkeys((*_ENCODER_DECODERS, *_TEXT_DIFFUSERS), _NOT_CAUSAL),
    **dict.fromkeys(("mllama", "MllamaForCausalLM", "MllamaForConditionalGeneration"), _MLLAMA),
    **dict.fromkeys(("solar", "SolarForCausalLM"), _SOLAR),
    **dict.fromkeys(_IMAGE_GENERATORS, IMAGE_GENERATION),
}


def check_architecture(architecture: str) -> None:
    """Takes the name in a GGUF file, in Ollama's config or in transformers'. One that passes may still be unknown."""
    if reason := _ARCHITECTURES.get(architecture):
        raise ModelFileError(reason)
