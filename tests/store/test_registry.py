"""Pulls and pushes in Ollama's protocol, against a registry on loopback."""

import base64
import json
import os
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ollama_native.errors import Error, InvalidRequestError, NetworkError, NotFoundError
from ollama_native.store.pulling import pull
from ollama_native.store.pushing import push
from ollama_native.store.registry import download, keys, upload
from ollama_native.store.registry.session import Session, TransientError
from ollama_native.store.store import Store
from tests.processes import wait_until
from tests.store.mock_registry import MockRegistry, digest_of, running
from tests.store.registries import home, registry, secure_registry, steps  # noqa: F401
from tests.store.stores import CONFIG, contents, write_model

# ruff: noqa: F811

WEIGHTS = random.Random(0).randbytes(250_000)
SHORT = digest_of(WEIGHTS)[7:19]
MINE = "registry.ollama.ai/me/mine/latest"


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(download, "PIECE_BYTES", 50_000)
    monkeypatch.setattr(upload, "MIN_PART_BYTES", 100_000)


@pytest.fixture
def tiny(registry):
    return registry.add("library/tiny:latest", model=WEIGHTS, system=b"Be brief.", license=b"")


@pytest.fixture
def mine(store):
    return write_model(store, MINE, model=WEIGHTS, system=b"Be brief.", license=b"")


def asked(server, method):
    return [request for request in server.seen if request.method == method]


def cancel_after(count, status):
    seen = []

    def report(progress):
        seen.extend([progress] if progress.status == status else [])
        if len(seen) == count:
            raise KeyboardInterrupt

    return report


def test_a_pull_stores_the_manifest_byte_for_byte_and_reports_as_ollama_does(store, registry, tiny):
    events, manifest = [], json.loads(tiny)
    pull("tiny", store, events.append)
    assert (store.manifests / "registry.ollama.ai/library/tiny/latest").read_bytes() == tiny
    assert {path.name.replace("-", ":"): path.read_bytes() for path in store.blobs.iterdir()} == registry.blobs
    blobs = {f"pulling {blob['digest'][7:19]}": blob for blob in [*manifest["layers"], manifest["config"]]}
    assert steps(events) == ["pulling manifest", *blobs, "verifying sha256 digest", "writing manifest", "success"]
    last = {event.status: (event.digest, event.total, event.completed) for event in events if event.digest}
    assert last == {status: (blob["digest"], blob["size"], blob["size"]) for status, blob in blobs.items()}
    agents = {request.headers["User-Agent"] for request in registry.seen + registry.storage.seen}
    assert [agent.partition("/")[0] for agent in agents] == ["ollama-native"]


def test_only_missing_blobs_are_fetched_and_a_replaced_one_goes(store, registry, tiny):
    pull("tiny", store)
    registry.add("library/tiny:latest", model=WEIGHTS, system=b"Be kind.")
    registry.storage.seen.clear()
    pull("tiny", store)
    assert [request.path.partition("?")[0] for request in registry.storage.seen] == [f"/{digest_of(b'Be kind.')}"]
    assert len(list(store.blobs.iterdir())) == 3


@pytest.mark.parametrize("scheme", ["", "http://"])
@pytest.mark.parametrize("redirects", [False, True])
def test_a_name_with_a_host_goes_there_and_not_to_the_mirror(store, registry, scheme, redirects):
    with running(MockRegistry()) as other:
        other.redirects = redirects
        other.add("me/tiny:v1", model=WEIGHTS, draft=WEIGHTS)
        pull(f"{scheme}{other.host}/me/tiny:v1", store, insecure=True)
    assert [model.name for model in store.list()] == [f"{other.host}/me/tiny:v1"]
    assert sum(end - start for start, end in other.sent + other.storage.sent) == len(WEIGHTS)
    assert registry.seen == []


def test_plain_http_needs_insecure(store, registry, tiny):
    with pytest.raises(InvalidRequestError, match="insecure protocol http"):
        pull(f"http://{registry.host}/library/tiny", store)
    with pytest.raises(NetworkError, match=f"pull model manifest: cannot reach https://{registry.host}"):
        pull(f"{registry.host}/library/tiny", store)
    assert registry.seen == []


@pytest.mark.parametrize(
    ("refusal", "error", "message"),
    [
        ((404, {}), NotFoundError, "file does not exist$"),
        ((412, {}), NetworkError, "412: <html>$"),
        ((200, {}), NetworkError, "the registry's reply is not the manifest"),
        ((302, {"Location": "/again"}), NetworkError, ".* redirects without end"),
        ((302, {"Location": "ftp://localhost/"}), NetworkError, ".* which is not secure"),
        ((401, {"WWW-Authenticate": 'Basic realm="x"'}), NetworkError, "unauthorized: .* login other than a token"),
        ((401, {"WWW-Authenticate": "Bearer x"}), NetworkError, "unauthorized: .* where to get a token"),
    ],
)
def test_a_manifest_that_cannot_be_had_touches_nothing(store, registry, refusal, error, message):
    registry.refusal = refusal
    with pytest.raises(error, match=f"^pull model manifest: {message}"):
        pull("tiny", store)
    assert not store.root.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"digest": "sha256:../../escape"}, "not the manifest of a model"),
        ({"size": -1}, "not the manifest of a model"),
        ({"size": 100}, "should have 100 bytes, but .* has 250000"),
        ({"digest": digest_of(b"other")}, "lacks a blob of 'tiny:latest'"),
    ],
)
def test_a_manifest_that_is_wrong_about_a_blob_registers_nothing(store, registry, tiny, change, message):
    manifest = json.loads(tiny)
    manifest["layers"][0] |= change
    registry.manifests["library/tiny:latest"] = json.dumps(manifest).encode()
    with pytest.raises(NetworkError, match=message):
        pull("tiny", store)
    assert contents(store) == []


def test_a_pull_can_be_cancelled_while_the_manifest_is_withheld(store, registry, tiny):
    registry.withholds_manifests = True
    with pytest.raises(KeyboardInterrupt):
        pull("tiny", store, cancel_after(2, "pulling manifest"))


def test_over_tls_a_cancel_hangs_up_and_the_pull_resumes(store, secure_registry):
    def cancel(progress):
        if progress.completed == 70_000:
            raise KeyboardInterrupt

    server, name = secure_registry, f"{secure_registry.host}/me/tiny"
    server.add("me/tiny:latest", model=WEIGHTS)
    server.private, server.redirects, server.cut_at, server.hold = True, False, 70_000, True
    with pytest.raises(KeyboardInterrupt):
        pull(name, store, cancel)
    wait_until(lambda: not any(thread.name == "transfer" for thread in threading.enumerate()))
    server.cut_at = None
    pull(name, store)
    assert store.resolve(name).weights[0].read_bytes() == WEIGHTS


def test_a_connection_that_is_made_after_a_cancel_is_broken_too(registry, tiny):
    with closing(Session(registry.url)) as session:
        assert session.request("GET", session.url("/v2/library/tiny/manifests/latest")).status == 200
        session.hang_up([threading.current_thread()])
        with pytest.raises(TransientError):
            session.request("GET", session.url("/v2/library/tiny/manifests/latest"))
    assert len(registry.seen) == 1


def test_only_what_has_a_digest_may_leave_tls(store, secure_registry, registry, tiny):
    secure_registry.add("me/tiny:latest", model=WEIGHTS)
    pull(f"{secure_registry.host}/me/tiny", store)
    assert secure_registry.storage.sent
    secure_registry.refusal = (307, {"Location": f"{registry.url}/v2/library/tiny/manifests/latest"})
    with pytest.raises(NetworkError, match=f"redirects to {registry.url}, which is not secure"):
        pull(f"{secure_registry.host}/me/tiny", store)
    assert registry.seen == []


def test_a_certificate_that_is_not_trusted_is_refused(store, secure_registry, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(NetworkError, match=r"certificate verify failed.*SSL_CERT_FILE"):
        pull(f"{secure_registry.host}/me/tiny", store)


def test_a_bad_mirror_is_named(store, registry, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_REGISTRY", registry.host)
    with pytest.raises(InvalidRequestError, match="OLLAMA_NATIVE_REGISTRY is not an http:// or https:// address"):
        pull("tiny", store)


def test_a_public_model_needs_no_key(store, tiny, home):
    pull("tiny", store)
    assert not home.exists()


def test_a_signed_request_buys_a_token_that_only_the_registry_sees(store, registry, tiny, home):
    registry.private = True
    pull("tiny", store)
    kind, public_key = (home / ".ollama/id_ed25519.pub").read_text().split()
    assert (kind, registry.keys_seen) == ("ssh-ed25519", [public_key])
    assert os.name == "nt" or (home / ".ollama/id_ed25519").stat().st_mode & 0o777 == 0o600
    (query,) = [request.path.partition("?")[2] for request in registry.seen if request.path.startswith("/token")]
    assert [pair.partition("=")[0] for pair in query.split("&")] == ["nonce", "scope", "scope", "service", "ts"]
    assert set(registry.storage.authorizations) == {None}


def test_another_port_of_the_same_host_gets_no_token_and_no_cookie(store, registry, tiny):
    registry.private, registry.storage.url = True, f"http://{registry.storage.host}"
    pull("tiny", store)
    assert not {"Authorization", "Cookie"} & {name for request in registry.storage.seen for name in request.headers}


def test_nothing_is_signed_for_a_realm_elsewhere(store, registry, tiny):
    registry.private, registry.realm = True, f"http://{registry.storage.host}/token"
    with pytest.raises(NetworkError, match=r"realm host .* does not match the registry"):
        pull("tiny", store)
    assert registry.storage.seen == []


def test_a_challenge_from_storage_is_not_answered(store, registry, tiny):
    registry.storage.refusal = (401, {"WWW-Authenticate": f'Bearer realm="{registry.realm}",scope="all"'})
    with pytest.raises(NetworkError, match=f"{registry.storage.url} answered 401"):
        pull("tiny", store)
    assert registry.keys_seen == []


def test_tokens_that_expire_in_mid_transfer_are_renewed(store, registry, tiny, monkeypatch):
    monkeypatch.setenv("OLLAMA_MAX_TRANSFER_STREAMS", "2")
    registry.private, registry.redirects, registry.token_uses = True, False, 3
    pull("tiny", store)
    assert len(registry.keys_seen) >= 3
    assert len(set(registry.keys_seen)) == 1


def test_an_address_in_storage_is_reused_until_it_expires(store, registry, tiny, monkeypatch):
    def expire(data):
        registry.signature = "new" if len(registry.storage.sent) >= 2 else registry.signature
        return data

    monkeypatch.setenv("OLLAMA_MAX_TRANSFER_STREAMS", "1")
    registry.storage.spoil = expire
    pull("tiny", store)
    assert sum(SHORT in request.path for request in registry.seen) == 2


def test_an_unknown_key_is_told_where_it_lies(store, registry, mine):
    registry.private, registry.allowed_keys = True, []
    with pytest.raises(NetworkError, match=r"^unauthorized: access denied \(unknown key\).*id_ed25519\.pub"):
        push("me/mine", store)


def test_callers_that_make_the_key_at_once_share_it(home):
    with ThreadPoolExecutor(8) as pool:
        (public_key,) = {signed.partition(":")[0] for signed in pool.map(keys.sign, [b""] * 8)}
    assert sorted(os.listdir(home / ".ollama")) == ["id_ed25519", "id_ed25519.pub"]
    assert public_key in (home / ".ollama/id_ed25519.pub").read_text()


def test_a_key_that_cannot_be_read_is_never_replaced(home):
    keys.key_path().parent.mkdir(parents=True)
    keys.key_path().write_text("mine")
    with pytest.raises(Error, match="id_ed25519 is not an Ed25519 key"):
        keys.sign(b"")
    assert keys.key_path().read_text() == "mine"


def test_a_proxy_carries_all_but_loopback(store, registry, tiny, monkeypatch):
    # The mock reads a proxy's requests as it does its own.
    for variable in "no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("http_proxy", registry.url)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"models.localhost:{closed.getsockname()[1]}"
        pull(f"{host}/library/tiny", store, insecure=True)
    assert {request.path.partition("/v2/")[0] for request in registry.seen} == {f"http://{host}"}
    assert registry.storage.sent


@pytest.mark.parametrize("redirected", [False, True])
@pytest.mark.parametrize("private", [False, True])
def test_what_is_pushed_in_parts_is_pulled_back_the_same(store, registry, mine, tmp_path, redirected, private):
    registry.redirects_uploads, registry.private, registry.token_uses = redirected, private, 3
    events = []
    push("ME/mine", store, events.append)
    assert steps(events)[:2] + steps(events)[-2:] == [
        "retrieving manifest",
        f"pushing {SHORT}",
        "pushing manifest",
        "success",
    ]
    assert [event.completed for event in events if event.total == len(WEIGHTS)][-1] == len(WEIGHTS)
    assert {"0-99999", "100000-199999", "200000-249999"} < {
        r.headers["Content-Range"] for r in asked(registry, "PATCH")
    }
    assert len(asked(registry.storage, "PUT")) == (5 if redirected else 0)
    assert registry.manifests == {"me/mine:latest": mine.read_bytes()}
    pull("me/mine", other := Store(tmp_path / "other"))
    assert contents(other) == contents(store)


def test_blobs_that_the_registry_has_are_skipped_or_mounted(store, registry, tiny, mine):
    manifest = json.loads(mine.read_text())
    manifest["layers"][0]["from"] = "tiny:latest"
    manifest["layers"][1]["from"] = "/home/me/system.txt"
    mine.write_text(json.dumps(manifest))
    registry.keep("me/mine", json.dumps(CONFIG).encode() + b"\n")
    push("me/mine", store)
    assert [request.headers["Content-Range"] for request in asked(registry, "PATCH")] == ["0-8"]
    assert ["mount=" in request.path for request in asked(registry, "POST")] == [True, False, False]
    assert "me/mine:latest" in registry.manifests


@pytest.mark.parametrize("redirected", [False, True])
def test_a_failed_part_is_sent_again_but_not_for_ever(store, registry, mine, redirected):
    registry.redirects_uploads, receiver = redirected, registry.storage if redirected else registry
    receiver.failures = [503] * 100
    with pytest.raises(NetworkError, match=f"the upload of {SHORT} broke off .*503"):
        push("me/mine", store)
    assert registry.manifests == {}
    receiver.failures = [503, 500]
    push("me/mine", store)
    assert registry.blobs[digest_of(WEIGHTS)] == WEIGHTS


def test_a_push_can_be_cancelled_while_the_registry_is_silent(store, registry, mine):
    registry.hold = True
    with pytest.raises(KeyboardInterrupt):
        push("me/mine", store, cancel_after(3, f"pushing {SHORT}"))
    assert registry.manifests == {}


def test_what_cannot_be_pushed_is_refused_before_any_request(store, registry):
    with pytest.raises(NotFoundError, match="model 'me/mine' not found"):
        push("me/mine", store)
    with pytest.raises(InvalidRequestError, match="Hugging Face takes no pushes"):
        push("hf.co/me/mine", store)
    assert registry.seen == []


def test_a_token_request_that_is_redirected_elsewhere_brings_nothing_back(store, registry, tiny):
    with running(MockRegistry()) as elsewhere:
        elsewhere.manifests["a/b:c"] = b'{"access_token": "private"}'
        registry.private, registry.token_location = True, f"{elsewhere.url}/v2/a/b/manifests/c"
        with pytest.raises(NetworkError, match=f"redirects the request for a token to {elsewhere.url}$"):
            pull("tiny", store)
    assert not any("Bearer" in value for value in filter(None, registry.authorizations))


def test_a_token_reply_that_is_nested_too_deeply_is_refused(store, registry, tiny, monkeypatch):
    registry.private = True
    monkeypatch.setattr(registry.RequestHandlerClass, "_issue_token", lambda self: self.answer(200, {}, b"[" * 100_000))
    with pytest.raises(NetworkError, match="sent no usable token"):
        pull("tiny", store)


def test_the_password_of_a_mirror_reaches_it_and_no_log(store, registry, tiny, monkeypatch, caplog):
    monkeypatch.setenv("OLLAMA_NATIVE_REGISTRY", f"http://me:pass%40phrase@{registry.host}")
    with caplog.at_level("DEBUG"):
        pull("tiny", store)
    assert set(registry.authorizations) == {f"Basic {base64.b64encode(b'me:pass@phrase').decode()}"}
    assert set(registry.storage.authorizations) == {None}
    assert registry.host in caplog.text
    assert "phrase" not in caplog.text
