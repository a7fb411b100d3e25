import pytest

from ollama_native.errors import ModelFileError
from ollama_native.formats import gguf_writer
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.convert import Converter
from ollama_native.formats.gguf_file import read_header
from ollama_native.formats.library.view import View
from ollama_native.formats.safetensors_file import read_tensors
from tests.formats.checkpoints import convert, tiny_llama


@pytest.fixture
def folder(tmp_path):
    return tiny_llama(tmp_path / "tiny")


def whole(path):
    return gguf_writer.merge([read_header(path)])


def translated(path):
    return View([read_header(path)]).write()


@pytest.mark.parametrize("copy", [whole, translated])
def test_a_gguf_that_goes_before_it_is_copied_is_named(folder, copy):
    stream = copy(path := convert(folder))
    path.unlink()
    with pytest.raises(ModelFileError, match=rf"^cannot read .*{path.name}: "):
        list(stream.chunks)


def test_weights_that_go_before_they_are_converted_are_named(folder):
    path = folder / "model.safetensors"
    stream = Converter(Checkpoint.in_folder(folder)).convert([path], "F16")
    path.unlink()
    for read in lambda: list(stream.chunks), lambda: read_tensors(path):
        with pytest.raises(ModelFileError, match=r"^cannot read .*model\.safetensors: "):
            read()


def test_a_sentencepiece_model_that_cannot_be_read_is_named(folder):
    path = (folder / "tokenizer.json").rename(folder / "tokenizer.model")
    checkpoint = Checkpoint.in_folder(folder)
    path.unlink()
    with pytest.raises(ModelFileError, match=r"^cannot read .*tokenizer\.model: "):
        Converter(checkpoint)
