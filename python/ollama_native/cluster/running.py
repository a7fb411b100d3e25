"""Deploys on a Ray cluster that is already up, and stays until it is told to stop."""

import io
import logging
import re
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from ollama_native import __version__, settings
from ollama_native.cluster.application import build
from ollama_native.cluster.config import Config
from ollama_native.cluster.replica import START_FAILED
from ollama_native.errors import Error, InvalidRequestError
from ollama_native.server import address, logs, tls

APPLICATION = "ollama-native"

_LOOK_S = 2


def run(config: Config, *, tls_cert: Path | None = None, tls_key: Path | None = None) -> None:
    """The head node listens at `OLLAMA_HOST`. SIGINT or SIGTERM lets requests finish, and removes the application."""
    host, port = address.parse_host(settings.text("OLLAMA_HOST"))
    if not port:
        raise InvalidRequestError("OLLAMA_HOST has the port 0, but a cluster needs one that you choose")
    http: dict[str, Any] = {"host": host, "port": port, "keep_alive_timeout_s": 3600}
    if tls.load_context(tls_cert, tls_key) and tls_cert:
        http |= {"ssl_certfile": str(tls_cert.absolute()), "ssl_keyfile": str((tls_key or tls_cert).absolute())}
    application = build(config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _connected(), suppress(KeyboardInterrupt):
        # It would keep its own address and certificate, and say so only in a log.
        if (status := serve.status()).proxies or status.applications:
            raise Error("Ray Serve is already running; stop it with `serve shutdown`, or join it with a config")
        for warning in shortages(config, [node["Resources"] for node in ray.nodes() if node["Alive"]]):
            logs.announce(warning)
        with _serving(http):
            logs.announce("starting the replicas; a node that lacks a model pulls it first")
            serve.run(application, name=APPLICATION)
            if exposure := address.exposure(host, "use these models"):
                logs.announce(exposure)
            url = f"{'https' if tls_cert else 'http'}://{address.join(host, port)}"
            logs.announce(f"ollama-native {__version__} is listening on {url} of Ray's head node")
            _await_removal()


def shortages(config: Config, nodes: Sequence[Mapping[str, float]]) -> Iterator[str]:
    """Only warnings, since Ray's autoscaler may add the nodes. Ray itself would wait in silence."""
    waiting = "Ray waits until nodes join"
    for served in config.models:
        if not any(node.get("CPU", 0) >= served.cpus and node.get("GPU", 0) >= served.gpus for node in nodes):
            wanted = f"cpus {served.cpus:g} and gpus {served.gpus:g}"
            yield f"warning: no node has room for a replica of {served.name}, with {wanted}; {waiting}"
            return
    for kind, field in ("CPU", "cpus"), ("GPU", "gpus"):
        needed = sum(getattr(served, field) * max(1, served.fewest) for served in config.models)
        if needed > (there := sum(node.get(kind, 0) for node in nodes)):
            yield f"warning: the replicas need {needed:g} {kind}s and the cluster has {there:g}; {waiting}"


@contextmanager
def _connected() -> Iterator[None]:
    try:
        ray.init(settings.text("RAY_ADDRESS") or "auto", logging_level=logging.ERROR, log_to_driver=settings.debug())
    except ConnectionError:
        raise Error(
            "found no Ray cluster; start one with `ray start --head`, or run this on one of its nodes, "
            "with RAY_ADDRESS set if there are several"
        ) from None
    except (RayError, ValueError) as cause:
        raise Error(f"cannot join the Ray cluster: {cause}") from None
    # Ray has put in a handler of its own, which exits at once.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("ray.serve").disabled = not settings.debug()
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _serving(http: Mapping[str, Any]) -> Iterator[None]:
    """Serve is left running if other applications have joined it."""
    try:
        serve.start(proxy_location="HeadOnly", http_options=dict(http))
        yield
    except (RuntimeError, RayError, RayServeException) as failure:
        raise Error(_cause(failure)) from None
    finally:
        with suppress(RayError, RayServeException):
            if APPLICATION in serve.status().applications:
                logs.announce("stopping; running requests may finish")
                serve.delete(APPLICATION, _blocking=False)  # Its own wait gives up after a minute.
                _await_removal()
            if not serve.status().applications:
                with redirect_stderr(io.StringIO()):  # Ray reports the end of its own controller as a failure.
                    serve.shutdown()


def _await_removal() -> None:
    while APPLICATION in serve.status().applications:
        time.sleep(_LOOK_S)


def _cause(failure: Exception) -> str:
    """Ray names only the deployment that failed. Its status has the replica's traceback."""
    status = serve.status().applications.get(APPLICATION)
    report = "\n".join(each.message for each in status.deployments.values()) if status else ""
    ours: list[str] = re.findall(rf"Error: ({START_FAILED}.*)", report)
    return ours[-1] if ours else f"Ray Serve could not start the application: {failure}\n{report}".strip()
