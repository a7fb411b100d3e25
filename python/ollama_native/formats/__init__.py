"""Model files: reading and writing GGUF, and converting safetensors checkpoints. Nothing here knows the store."""
