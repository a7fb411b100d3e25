"""Store operations that meet a real SIGKILL or a full disk just before their Nth change to the store.

Run as a module, this reads one order a line and forks for each, so that the imports are paid for once.
"""

import errno
import importlib
import json
import os
import resource
import signal
import sys
import threading
from pathlib import Path

from ollama_native.errors import Error
from ollama_native.store import archive, creating, editing, pulling, verifying
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.recipe import Recipe
from ollama_native.store.registry import download, downloads, session
from ollama_native.store.store import Store
from ollama_native.store.uploads import Upload
from tests.store.stores import digest_of

PIECE_BYTES = 20_000
"""So that files of a few pieces take the paths of large ones."""


def _upload_and_create(store, files):
    data = (files / "new.gguf").read_bytes()
    with Upload(store, digest_of(data)) as upload:
        upload.write(data)
        upload.finish()
    creating.create_from("m", Recipe(files={"new.gguf": digest_of(data)}), store)


def _repair(store, files):
    said = []
    if verifying.repair(store, verifying.verify(store).faults, said.append):
        raise Error(said[-1].status)


OPERATIONS = {
    "pull": lambda store, files: pulling.pull("m", store),
    "pull from the Hub": lambda store, files: pulling.pull("hf.co/owner/name", store),
    "create": lambda store, files: creating.create("m", Modelfile(str(files / "new.gguf"), system="new"), store),
    "create on itself": lambda store, files: creating.create("m", Modelfile("m", system="new"), store),
    "upload and create": _upload_and_create,
    "import": lambda store, files: archive.import_model(store, files / "new.tar", "m"),
    "copy": lambda store, files: editing.copy(store, "other", "m"),
    "copy to a new name": lambda store, files: editing.copy(store, "m", "someone/new"),
    "delete": lambda store, files: editing.delete(store, "m"),
    "repair": _repair,
}


class Mishap:
    """`kind` is "kill", "no blocks", after which no file can grow, or "no inodes", after which none can be made."""

    def __init__(self, root, kind, countdown):
        self._root, self._kind, self._countdown = str(root), kind, countdown
        self.has_come = False

    def arm(self):
        sys.addaudithook(self._on_audit)
        # Python raises no audit event for a write.
        sys.setprofile(self._on_call)
        threading.setprofile(self._on_call)
        real_fsync = os.fsync

        def fsync(descriptor):
            self._step()
            if self.has_come:  # Where a file system that allocates late says so.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real_fsync(descriptor)

        os.fsync = fsync

    def _on_audit(self, event, arguments):
        if event in ("os.remove", "os.rmdir"):
            if self._kind == "kill" and (arguments[1] != -1 or os.path.lexists(arguments[0])):
                self._step()
        elif event in ("os.rename", "os.link"):
            self._make(arguments[1], replaces=event == "os.rename")
        elif event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT):
            self._make(arguments[0])

    def _make(self, path, *, replaces=False):
        if not str(path).startswith(self._root) or not os.path.isdir(os.path.dirname(path)):
            return
        is_new = not os.path.lexists(path)
        if self._kind != "no blocks" and (is_new or replaces):
            self._step()
        if self._kind == "no inodes" and is_new and self.has_come:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    def _on_call(self, frame, event, function):
        if event == "c_call" and function.__name__ in ("write", "writelines"):
            name = getattr(function.__self__, "name", "")
            if self._kind != "no inodes" and str(name).startswith(self._root):
                self._step()

    def _step(self):
        self._countdown -= 1
        if self._countdown >= 0 or self.has_come:
            return
        self.has_come = True
        if self._kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self._kind == "no blocks":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def _suffer(operation, root, files, kind, step):
    mishap = Mishap(root, kind, step)
    mishap.arm()
    try:
        OPERATIONS[operation](Store(root), Path(files))
    except Exception as error:
        return {"error": str(error), "is_ours": isinstance(error, Error), "has_come": mishap.has_come}
    return {"has_come": mishap.has_come}


def main():
    for module in "store.hub_pull", "store.registry.client", "native", "chat.gotemplate":
        importlib.import_module(f"ollama_native.{module}")
    session.Session("http://localhost").close()
    download.PIECE_BYTES = downloads.RESUMABLE_BYTES = PIECE_BYTES
    for line in sys.stdin:
        order = json.loads(line)
        os.environ.update(order.pop("environment"))
        if (child := os.fork()) == 0:
            print(json.dumps(_suffer(**order)), flush=True)
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(json.dumps({"status": status, "has_come": True}), flush=True)


if __name__ == "__main__":
    main()
