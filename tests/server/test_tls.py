"""`serve --tls-cert`, with an authority of the test's own."""

import asyncio
import json
import socket
import ssl
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

import httpx
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

import ollama_native
from ollama_native.errors import InvalidRequestError
from ollama_native.server.tls import load_context
from tests.cli.processes import run
from tests.processes import PATIENCE_S, wait_until
from tests.server.running import Server

PEM = serialization.Encoding.PEM


def private(key, protection=None):
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, protection or serialization.NoEncryption())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    authority, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())

    def certificate(subject, own, *extensions):
        names, now = map(x509.Name.from_rfc4514_string, ("CN=team", subject)), datetime.now(timezone.utc)
        builder = x509.CertificateBuilder(*names, own.public_key(), 1, now - timedelta(1), now + timedelta(1))
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(own.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
        )
        for extension in *extensions, *identifiers:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority, hashes.SHA256()).public_bytes(PEM)

    signs = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    leaf = certificate("CN=box", key, x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]))
    contents = {
        "authority": certificate("CN=team", authority, x509.BasicConstraints(True, None), signs),
        "cert": leaf,
        "key": private(key),
        "both": leaf + private(key),
        "other": private(authority),
        "rsa": private(rsa.generate_private_key(65537, 2048)),
        "locked": private(key, serialization.BestAvailableEncryption(b"word")),
        "cut": leaf[:100] + leaf[200:],
    }
    folder = tmp_path_factory.mktemp("tls")
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


def serving(files, **settings):
    words = ["ollama-native", "serve", "--tls-cert", str(files / "cert"), "--tls-key", str(files / "key")]
    return Server(f"import sys; from ollama_native.cli import main; sys.argv = {words}; main()", **settings)


@pytest.fixture(scope="module")
def server(files, tiny_models):
    with serving(files, **tiny_models, OLLAMA_NATIVE_API_KEY="key") as server:
        yield server
    assert server.log() == ""


@pytest.mark.parametrize(
    ("cert", "key", "said"),
    [
        (None, "key", "--tls-key needs --tls-cert"),
        ("absent", "key", "--tls-cert: cannot read .*absent: No such file"),
        ("cert", "absent", "--tls-key: cannot read .*absent: No such file"),
        ("key", "cert", "--tls-cert: .*key holds no certificate"),
        ("cert", "cert", "--tls-key: .*cert holds no private key"),
        ("cert", None, "name its file with --tls-key"),
        ("cert", "other", "other is not that of the first certificate"),
        ("cert", "rsa", "rsa is not that of the first certificate"),
        ("cert", "locked", "has a passphrase"),
        ("cut", "key", "cannot use the certificate in .*cut"),
    ],
)
def test_a_wrong_file_is_named(files, cert, key, said):
    with pytest.raises(InvalidRequestError, match=said):
        load_context(cert and files / cert, key and files / key)


def test_one_file_may_hold_both(files):
    assert load_context(files / "both", None).minimum_version >= ssl.TLSVersion.TLSv1_2


def test_our_clients_trust_a_private_authority(server, files, monkeypatch):
    async def listed():
        async with ollama_native.AsyncClient(server.url) as client:
            return await client.list()

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("OLLAMA_NATIVE_API_KEY", "key")
    with pytest.raises(ConnectionError, match=r"certificate verify failed.*SSL_CERT_FILE"):
        asyncio.run(listed())
    monkeypatch.setenv("SSL_CERT_FILE", str(files / "authority"))
    assert asyncio.run(listed()).models
    with ollama_native.Client(server.url) as client:
        assert list(client.generate("text", "Hi", stream=True))[-1].eval_count


def test_the_command_trusts_it_too_and_says_what_is_amiss(server, files):
    settings = {"OLLAMA_HOST": server.url, "OLLAMA_NATIVE_API_KEY": "key", "SSL_CERT_FILE": files / "authority"}
    assert "text:latest" in run("list", **settings).stdout
    assert "that SSL_CERT_FILE names" in run("list", **settings | {"SSL_CERT_FILE": files / "absent"}).stderr
    assert "with https://" in run("list", **settings | {"OLLAMA_HOST": f"127.0.0.1:{server.port}"}).stderr


def test_a_drain_finishes_requests_and_does_not_wait_for_idle_clients(files, tiny_models):
    trust = ssl.create_default_context(cafile=files / "authority")
    body = json.dumps({"model": "text", "prompt": "Hi", "stream": False}).encode()
    with (
        serving(files, **tiny_models, OLLAMA_NATIVE_DRAIN_TIMEOUT="-1") as server,
        httpx.Client(base_url=server.url, verify=trust, trust_env=False) as idle,
        trust.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as busy,
    ):
        busy.settimeout(PATIENCE_S)
        busy.connect(("127.0.0.1", server.port))
        busy.sendall(b"POST /api/generate HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n")
        busy.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
        assert b"100 Continue" in busy.recv(100)
        assert idle.get("/ready").status_code == 200
        server.process.terminate()
        wait_until(server.refuses_connections)
        busy.sendall(body)
        assert b'"done":true' in b"".join(iter(lambda: busy.recv(2**16), b""))
        # asyncio alone would wait 30 s for each of the two to close.
        assert server.process.wait(25) == 0


def test_a_client_that_stops_reading_is_dropped_quietly(files):
    """Its requests are pipelined, so the one that is being answered is not the connection's latest."""
    trust = ssl.create_default_context(cafile=files / "authority")
    with (
        serving(files, OLLAMA_NATIVE_CLIENT_TIMEOUT="2") as server,
        trust.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as client,
    ):
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", server.port))
        client.sendall(b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
        assert client.recv(12) == b"HTTP/1.1 200"
        sockets = psutil.Process(server.process.pid).net_connections
        wait_until(lambda: [each.status for each in sockets()] == [psutil.CONN_LISTEN])
    assert server.log() == ""
