"""The server's certificate."""

import ssl
from pathlib import Path
from typing import NoReturn

from ollama_native.errors import InvalidRequestError


def load_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """`None` is plain HTTP. Without `key`, the certificate's file must hold it too."""
    if certificate is None:
        if key is not None:
            raise InvalidRequestError("--tls-key needs --tls-cert, the certificate that the key belongs to")
        return None
    # OpenSSL names neither the file nor the fault, so each is tried alone first.
    if b"CERTIFICATE-----" not in _read(certificate, "--tls-cert"):
        raise InvalidRequestError(f"--tls-cert: {certificate} holds no certificate in PEM form")
    if key is None and b"PRIVATE KEY-----" not in _read(certificate, "--tls-cert"):
        raise InvalidRequestError(f"{certificate} holds no private key; name its file with --tls-key")
    if key is not None and b"PRIVATE KEY-----" not in _read(key, "--tls-key"):
        raise InvalidRequestError(f"--tls-key: {key} holds no private key in PEM form")
    key = key or certificate

    def refuse_passphrase() -> NoReturn:
        raise InvalidRequestError(f"the key in {key} has a passphrase; write it without one, as `openssl pkey` does")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except ssl.SSLError as cause:
        if cause.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise InvalidRequestError(
                f"the key in {key} is not that of the first certificate in {certificate}; give a matching pair"
            ) from None
        raise InvalidRequestError(
            f"cannot use the certificate in {certificate} with the key in {key}: {cause.reason or 'one is damaged'}"
        ) from None
    return context


def _read(path: Path, flag: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(2**20)
    except OSError as cause:
        raise InvalidRequestError(f"{flag}: cannot read {path}: {cause.strerror}") from None
