"""Files from Ollama's library, whose names, keys and tensors differ from those of llama.cpp."""
