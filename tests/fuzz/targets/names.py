"""A name or a digest is refused, or stands for one file inside the store on every system."""

import json
from pathlib import PurePosixPath, PureWindowsPath

from ollama_native.errors import InvalidRequestError
from ollama_native.store.manifest import Manifest
from ollama_native.store.names import Name
from ollama_native.wire.hosted import HostedError, local_name

_HOSTS = ["", "", "hf.co/", "HF.CO/", "Registry.Ollama.AI/", "localhost:5000/", "https://a.b/", "c:/", "h" * 255 + "/"]
_PARTS = ["a", "library", "Library", "x_1", "a-b", "a.b", "a..", "latest", "local", "7b-cloud", "m" * 80, "nul"]
_SCRAPS = ["/", ":", "..", "/../", "\\", "://", "@", "%2f", "~", "sha256:", "sha256-", "\n", "ſ", "K", "C:"]


def draw(chance):
    host, (namespace, model, tag) = chance.choice(_HOSTS), chance.choices(_PARTS, k=3)
    name = host + f"{namespace}/" * bool(host or chance.one_in(2)) + model + f":{tag}" * chance.one_in(2)
    digest = chance.choice(["sha256:", "sha256-"]) + chance.choice([str, str.upper])(chance.randbytes(32).hex())
    name, digest = (chance.mutated(text, _SCRAPS) if chance.one_in(2) else text for text in (name, digest))
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": digest, "size": 1, "from": name}
    manifest = {"config": layer | {"digest": "sha256:" + "0" * 64}, "layers": [layer]}
    data = json.dumps(chance.spoiled(manifest) if chance.one_in(4) else manifest).encode()
    return name, chance.damaged(data) if chance.one_in(8) else data


def check(case):
    text, manifest = case
    return f"{_check_name(text)} name and {_check_manifest(manifest)} digests"


def _check_name(text):
    try:
        name = Name.parse(local_name(text))
    except (HostedError, InvalidRequestError) as error:
        assert len(str(error)) < 400  # noqa: PT017
        return "refused"
    _check_inside(*name)
    assert [part.lower() for part in Name.parse(str(name))] == [part.lower() for part in name]
    return "valid"


def _check_manifest(data):
    try:
        manifest = Manifest.decode(data)
    except ValueError:
        return "refused"
    for layer in manifest.blobs:
        _check_inside(layer.file_name)
        assert len(bytes.fromhex(layer.sha256)) == 32
    assert Manifest.decode(manifest.encode()) == manifest
    return "valid"


def _check_inside(*parts):
    assert all(part.isascii() and part.isprintable() and not part.startswith(".") for part in parts)
    assert max(map(len, parts)) <= 255, "no file system takes so long a name"
    for store in PurePosixPath("/store"), PureWindowsPath("D:/store"):
        assert store.joinpath(*parts).parts == (*store.parts, *parts)
