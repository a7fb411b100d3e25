"""Where a registry may send us. Every server here is on loopback; the registry is only made to seem further away."""

import pytest

from ollama_native.errors import NetworkError
from ollama_native.store.pulling import pull
from ollama_native.store.pushing import push
from ollama_native.store.registry import reach
from ollama_native.store.registry.reach import Nearness, Reach, nearness
from tests.store.registries import home, registry  # noqa: F401
from tests.store.stores import LIBRARY, contents, write_model

# ruff: noqa: F811

REFUSAL = "more private address than its first; .*OLLAMA_NATIVE_PRIVATE_REDIRECTS=1"


@pytest.fixture
def far(registry, monkeypatch):
    """A name that only the mock, as a proxy, ever sees."""
    for variable in "no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("http_proxy", registry.url)
    registry.add("library/m:latest", model=b"weights")
    return "registry.invalid/library/m"


@pytest.mark.parametrize(
    ("expected", "hosts"),
    [
        (Nearness.PUBLIC, "1.1.1.1 2606:4700::1 example.com notlocalhost"),
        (Nearness.PRIVATE, "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd00::1 ::ffff:10.0.0.1"),
        (Nearness.LOCAL, "127.0.0.2 ::1 0.0.0.0 :: 169.254.1.1 fe80::1%eth0 ::ffff:127.0.0.1 LocalHost. a.localhost"),
    ],
)
def test_addresses_are_ranked_without_any_look_up(expected, hosts):
    assert set(map(nearness, hosts.split())) == {expected}


def test_a_private_registry_may_use_private_and_public_storage():
    (limit := Reach()).admit("10.0.0.1")
    for address in "192.168.1.1", "1.1.1.1", "10.0.0.2":
        limit.admit(address)
    with pytest.raises(NetworkError, match=REFUSAL):
        limit.admit("127.0.0.1")


def test_a_public_registry_cannot_have_us_fetch_from_this_machine_unless_the_user_allows_it(
    store, registry, far, monkeypatch
):
    with pytest.raises(NetworkError, match=REFUSAL):
        pull(far, store, insecure=True)
    assert (registry.storage.seen, contents(store)) == ([], [])
    monkeypatch.setenv("OLLAMA_NATIVE_PRIVATE_REDIRECTS", "1")
    pull(far, store, insecure=True)


def test_nor_send_to_it(store, registry, far):
    write_model(store, LIBRARY.replace("registry.ollama.ai", "registry.invalid") + "/m/latest", model=b"mine")
    registry.redirects_uploads = True
    with pytest.raises(NetworkError, match=REFUSAL):
        push(far, store, insecure=True)
    assert registry.storage.seen == []


def test_a_name_is_judged_by_the_address_that_answers(store, registry, monkeypatch):
    """The registry's address seems public once, and the name of its storage always."""
    seeming = [Nearness.PUBLIC, Nearness.PUBLIC]

    def disguised(host):
        return Nearness.PUBLIC if host == "localhost" else seeming.pop() if seeming else nearness(host)

    monkeypatch.setattr(reach, "nearness", disguised)
    registry.add("library/m:latest", model=b"weights")
    with pytest.raises(NetworkError, match=REFUSAL):
        pull("m", store)
    assert (len(registry.seen), registry.storage.seen) == (2, [])
