"""Models on disk in Ollama's layout, and the ways to get them there."""

from ollama_native.store.creating import create
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.pulling import pull
from ollama_native.store.store import Store, StoredModel

__all__ = ["Modelfile", "Store", "StoredModel", "create", "locate", "pull"]
