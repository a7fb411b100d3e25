"""Lays a cluster out as Serve deployments: one for each model, and the gateway in front of them."""

import os
from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.request_router import RequestRouter

from ollama_native import limits, settings
from ollama_native.cluster.config import Config, Served
from ollama_native.cluster.gateway import Gateway
from ollama_native.cluster.replica import Replica
from ollama_native.cluster.router import AffinityRouter
from ollama_native.server import logs

GATEWAY = "gateway"

_OF_THE_NODE = ("OLLAMA_HOST", "OLLAMA_MODELS", "OLLAMA_NATIVE_PROMPT_CACHE_DIR", "OLLAMA_NATIVE_KERNELS")
_UNBOUNDED = 100_000
"""Ray's own limit would also hold up a scrape of a busy replica, so the router and the queue do the limiting."""
_DRAIN_S = 600
"""For the replies of a replica that is no longer wanted."""
_RETRY_S = 0.05
"""How long a place on a replica may stay empty while requests wait."""
_QUIET = {"log_level": "WARNING", "enable_access_log": False}


def build(config: Config, router: type[RequestRouter] = AffinityRouter) -> serve.Application:
    """The settings are those of the calling process. They travel as arguments, which Ray's dashboard does not show."""
    limits.check_variables()
    logs.is_json()
    environment = shared_environment()
    keyless = {name: value for name, value in environment.items() if name != settings.API_KEY}
    handles = {served.name: deployment(served, router).bind(served, keyless) for served in config.models}
    gateway = serve.deployment(
        name=GATEWAY,
        num_replicas=config.gateways,
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=_UNBOUNDED,
        graceful_shutdown_timeout_s=_DRAIN_S,
        logging_config=_QUIET,
    )(serve.ingress()(Gateway))
    return gateway.bind(handles, environment)


def deployment(served: Served, router: type[RequestRouter] = AffinityRouter) -> serve.Deployment:
    parallel = settings.num_parallel()
    scaling = {
        "min_replicas": served.fewest,
        "max_replicas": served.most,
        # Even a model that may go down to none starts with one, so that a wrong name fails at once.
        "initial_replicas": max(1, served.fewest),
        "target_ongoing_requests": max(1, parallel / 2),
    }
    routing: dict[str, Any] = {
        "request_router_class": router,
        "request_router_kwargs": {"parallel": parallel},
        "max_backoff_s": _RETRY_S,
    }
    return serve.deployment(
        name=served.deployment,
        **({"num_replicas": served.most} if served.fewest == served.most else {"autoscaling_config": scaling}),
        ray_actor_options={"num_cpus": served.cpus, "num_gpus": served.gpus},
        max_ongoing_requests=_UNBOUNDED,
        max_queued_requests=limits.QUEUE.value(),
        max_constructor_retry_count=3,
        graceful_shutdown_timeout_s=_DRAIN_S,
        logging_config=_QUIET,
        request_router_config=RequestRouterConfig(**routing),
    )(Replica)


def shared_environment() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if name.startswith("OLLAMA_") and name not in _OF_THE_NODE
    }
