import json
import math

import pytest

from ollama_native.errors import ModelFileError
from ollama_native.formats.safetensors_file import read_tensors


def read(folder, **entry):
    header = json.dumps({"t": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | entry}).encode()
    (path := folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    return read_tensors(path)["t"]


@pytest.mark.parametrize(
    "entry",
    [
        {"shape": [-1, -2]},
        {"shape": [math.inf]},
        {"shape": "2"},
        {"shape": [2] + [1] * 100},
        {"shape": [0, 2**40, 2**40], "data_offsets": [0, 0]},
        {"data_offsets": [0, math.inf]},
        {"dtype": "I64", "data_offsets": [2**63, 0]},
        {"dtype": 1},
    ],
)
def test_an_entry_that_describes_no_tensor_is_refused(tmp_path, entry):
    with pytest.raises(ModelFileError, match="its header is damaged"):
        read(tmp_path, **entry)


def test_a_tensor_without_values_can_be_read(tmp_path):
    assert read(tmp_path, shape=[3, 0], data_offsets=[8, 8]).rows(0, 3).shape == (3, 0)
