"""`cluster`."""

from pathlib import Path

from ollama_native.cluster import require_ray
from ollama_native.cluster.config import Config


def serve(names: list[str], *, tls_cert: Path | None, tls_key: Path | None, **for_each: object) -> None:
    require_ray()
    config = Config.parse({"models": [{"model": name, **for_each} for name in names]})
    from ollama_native.cluster.running import run

    run(config, tls_cert=tls_cert, tls_key=tls_key)
