import mmap
import shutil
import struct

import pytest

from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from tests.models import VISION_MODEL, pulled


@pytest.fixture(scope="package")
def smolvlm():
    return pulled(VISION_MODEL)


@pytest.fixture(scope="package")
def folder(smolvlm, tmp_path_factory):
    """SmolVLM's GGUF files, with a projector that makes one tile of an image instead of seventeen."""
    folder = tmp_path_factory.mktemp("glance")
    (folder / "smolvlm-Q8_0.gguf").symlink_to(smolvlm.weights[0])
    projector = shutil.copyfile(smolvlm.projectors[0], folder / "mmproj-F16.gguf")
    with projector.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        key = b"clip.vision.preproc_image_size"
        # The key's type lies between it and its value.
        struct.pack_into("<I", content, content.find(key) + len(key) + 4, 512)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="package")
def store(folder, tmp_path_factory):
    """Holds those files as `glance`, which is greedy."""
    store = Store(tmp_path_factory.mktemp("store"))
    projector, weights = map(str, sorted(folder.iterdir()))
    parameters = {"temperature": 0, "num_predict": 12, "num_ctx": 512}
    create("glance", Modelfile(weights, more_sources=[projector], parameters=parameters), store)
    yield store
    shutil.rmtree(store.root)
