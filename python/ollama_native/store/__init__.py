"""Models on disk in Ollama's layout, and the ways to get them there."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Modelfile", "Store", "StoredModel", "create", "locate", "pull"]

if TYPE_CHECKING:
    from ollama_native.store.creating import create
    from ollama_native.store.locating import locate
    from ollama_native.store.modelfile import Modelfile
    from ollama_native.store.pulling import pull
    from ollama_native.store.store import Store, StoredModel
else:
    _HOMES = {"Modelfile": "modelfile", "create": "creating", "locate": "locating", "pull": "pulling"}

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'store')}"), name)
