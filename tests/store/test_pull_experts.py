"""Pull tags on a checkpoint whose experts are quantised already."""

import pytest

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import read_header
from tests.families.makers.others import gpt_oss_mxfp4
from tests.formats.checkpoints import convert
from tests.formats.ggufs import tensors_of
from tests.store.test_pull import TINY, pull, weights_downloaded


def test_mxfp4_experts_are_kept_or_the_tag_is_refused_before_the_download(store, hub):
    gpt_oss_mxfp4(folder := hub.root / "me/tiny")
    with pytest.raises(ModelFileError, match=r"Q4_K_M would round them again.*MXFP4_MOE"):
        pull(f"{TINY}:Q4_K_M", store)
    assert not weights_downloaded(hub)
    for name in TINY, f"{TINY}:MXFP4_MOE":
        (path,) = pull(name, store).weights
        assert read_header(path).file_type == "MXFP4_MOE"
        assert tensors_of(path) == tensors_of(convert(folder, "Q8_0"))
