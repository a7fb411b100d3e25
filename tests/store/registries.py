"""Fixtures for tests against the mock registry."""

import ssl
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ollama_native.store.registry import crew
from tests.store.mock_registry import MockRegistry, running


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no key yet."""
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def registry(home, monkeypatch):
    """An empty registry that stands in for the default one. Retries do not wait."""
    monkeypatch.setattr(crew, "BACK_OFF_S", (0, 0, 0))
    with running(MockRegistry()) as server:
        monkeypatch.setenv("OLLAMA_NATIVE_REGISTRY", server.url)
        yield server


@pytest.fixture
def secure_registry(home, tmp_path, monkeypatch):
    """A registry with TLS, whose certificate the user trusts. Its storage has none."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name.from_rfc4514_string("CN=mock")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "mock.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    server = MockRegistry()
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.url = f"https://{server.host}"
    server.realm = f"{server.url}/token"
    with running(server):
        yield server


def steps(events):
    """The statuses, without the repeats that move a bar."""
    return list(dict.fromkeys(event.status for event in events))
