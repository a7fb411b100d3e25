from ollama_native.store.store import Store
from tests.cli.processes import output_of
from tests.store.mock_registry import MockRegistry, running
from tests.store.stores import digest_of


def test_verify_names_the_damage_the_models_and_the_way_out(command, empty_store, monkeypatch):
    blob = Store(empty_store).blobs / digest_of(b"weights").replace(":", "-")
    with running(MockRegistry()) as registry:
        monkeypatch.setenv("OLLAMA_NATIVE_REGISTRY", registry.url)
        registry.add("library/m:latest", model=b"weights")
        output_of(command("pull", "m"))
        output_of(command("cp", "m", "twin"))
        assert output_of(command("verify", "m")) == "checked 1 model and 2 blobs\n"

        blob.write_bytes(b"weighty")
        result = command("verify")
        needed = "  needed by m:latest, twin:latest\nchecked 2 models and 2 blobs\n"
        assert (result.returncode, result.stdout) == (1, f"{blob} does not match its digest\n{needed}")
        assert result.stderr.splitlines()[-1].startswith("Error: 2 models damaged; `ollama-native verify --repair`")
        assert output_of(command("verify", "--repair")) == f"{blob} is mended\n{needed}"
        assert blob.read_bytes() == b"weights"

        blob.unlink()
        registry.links.clear()
        result = command("verify", "--repair")
        assert (result.returncode, result.stdout) == (1, f"{blob} is missing\n{needed}")
        assert result.stderr.endswith("Error: 2 models damaged; pull, create or import each again, or remove it\n")
