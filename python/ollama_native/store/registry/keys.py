"""The user's Ed25519 key, in the files where Ollama keeps it."""

import base64
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ollama_native.errors import Error


def key_path() -> Path:
    return Path.home() / ".ollama" / "id_ed25519"


def sign(message: bytes) -> str:
    """`<public key>:<signature>`, both in base64. A user who has no key is given one."""
    key = _load(key_path())
    return f"{_public_line(key).split()[1].decode()}:{base64.b64encode(key.sign(message)).decode()}"


def _load(path: Path) -> Ed25519PrivateKey:
    try:
        if not path.exists():
            _generate(path)
        key = serialization.load_ssh_private_key(path.read_bytes(), password=None)
    except OSError as error:
        raise Error(f"cannot use the key {path}: {error.strerror}") from None
    except (TypeError, UnsupportedAlgorithm, ValueError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise Error(f"{path} is not an Ed25519 key in OpenSSH's format with no passphrase; move it to get a new one")
    # The user needs this file to add the key to an account. Signing does not.
    with suppress(OSError), path.with_suffix(".pub").open("xb") as file:
        file.write(_public_line(key) + b"\n")
    return key


def _generate(path: Path) -> None:
    """The key appears whole. Of two processes that make one at once, both end up with the first one's."""
    text = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, pending = tempfile.mkstemp(dir=path.parent)  # Which only its owner can read.
    try:
        with open(descriptor, "wb") as file:
            file.write(text)
        _place(pending, path)
    finally:
        Path(pending).unlink(missing_ok=True)


def _place(pending: str, path: Path) -> None:
    try:
        os.link(pending, path)
    except OSError:
        if not path.exists():  # The file system has no links.
            os.rename(pending, path)


def _public_line(key: Ed25519PrivateKey) -> bytes:
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
