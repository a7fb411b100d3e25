"""The script that brings in upstream, on a made-up archive."""

import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from tests.models import ROOT

PATCH = "Why.\n\n--- a/src/a.c\n+++ b/src/a.c\n@@ -1,3 +1,3 @@\n one\n\n-two\n+three\n"


@pytest.fixture
def project(tmp_path):
    with tarfile.open(tmp_path / "up.tar.gz", "w:gz") as tar:
        for name in ("src/a.c", "docs/unused.md"):
            member = tarfile.TarInfo(f"up-1/vendor/llama.cpp/{name}")
            member.size = 9
            tar.addfile(member, io.BytesIO(b"one\n\ntwo\n"))
    (tmp_path / "vendor/ggml").mkdir(parents=True)
    (tmp_path / "patches").mkdir()
    shutil.copy(ROOT / "vendor/ggml/fetch.py", tmp_path / "vendor/ggml")
    digest = hashlib.sha256((tmp_path / "up.tar.gz").read_bytes()).hexdigest()
    (tmp_path / "vendor/ggml/pin.txt").write_text(f"up==1 --hash=sha256:{digest}\n")
    return tmp_path


def fetch(project, patch):
    (project / "patches/1.patch").write_text(patch)
    env = {**os.environ, "OLLAMA_NATIVE_ARCHIVE": str(project / "up.tar.gz")}
    return subprocess.run([sys.executable, project / "vendor/ggml/fetch.py"], env=env, capture_output=True, text=True)


def test_the_tree_follows_the_patches_and_then_needs_no_archive(project):
    tree = project / "vendor/ggml/llama.cpp"
    assert fetch(project, PATCH.replace("three", "four")).returncode == fetch(project, PATCH).returncode == 0
    assert (tree / "src/a.c").read_text() == "one\n\nthree\n"
    assert not (tree / "docs").exists()
    (project / "up.tar.gz").unlink()
    assert fetch(project, PATCH).returncode == 0


@pytest.mark.parametrize("patch", [PATCH.replace("-two", "-five"), PATCH.replace("a.c", "b.c"), "Only a reason.\n"])
def test_a_patch_that_does_not_apply_fails(project, patch):
    result = fetch(project, patch)
    assert (result.returncode, result.stderr.startswith("error: 1.patch")) == (1, True)
    assert not (project / "vendor/ggml/llama.cpp").exists()


def test_another_archive_is_refused(project):
    (project / "up.tar.gz").write_bytes(b"something else")
    assert "has SHA-256" in fetch(project, PATCH).stderr
