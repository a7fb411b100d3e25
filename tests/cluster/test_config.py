import os
import subprocess
import sys

import pytest

from ollama_native import machine
from ollama_native.cluster import app
from ollama_native.cluster.application import deployment, shared_environment
from ollama_native.cluster.config import Config, Served, name_key
from ollama_native.cluster.replica import fixed_options
from ollama_native.cluster.running import shortages
from ollama_native.errors import InvalidRequestError


def one(**fields):
    return {"models": [{"model": "tiny", "cpus": 2, **fields}]}


def test_each_model_gets_its_own_resources_and_count():
    small, large = Config.parse(
        {"models": [{"model": "small", "cpus": 4, "replicas": 3}, {"model": "a/b:8b", "gpus": 2, "replicas": "0-8"}]}
    ).models
    fixed, scaled = deployment(small), deployment(large)
    assert (fixed.name, fixed.num_replicas) == ("small_latest", 3)
    assert (scaled.name, scaled.ray_actor_options["num_cpus"], scaled.ray_actor_options["num_gpus"]) == ("a_b_8b", 1, 2)
    scaling = scaled._deployment_config.autoscaling_config
    assert (scaling.min_replicas, scaling.initial_replicas, scaling.max_replicas) == (0, 1, 8)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({}, 'args needs "models"'),
        ({"models": "tiny"}, 'args needs "models", a list'),
        ({"model": []}, 'unknown key "model" in args; did you mean models'),
        ({"models": ["tiny"]}, "each of models must be a mapping"),
        ({"models": [{"cpus": 1}]}, 'needs "model"'),
        ({"models": [{"model": "tiny"}]}, "tiny:latest: give cpus"),
        (one(model="/etc/model.gguf"), "invalid model name"),
        (one(cpu=1), "did you mean cpus"),
        (one(cpus=-1), "cpus must be a number from 0"),
        (one(cpus=float("nan")), "cpus must be a number from 0"),
        (one(gpus=True), "gpus must be a number from 0"),
        (one(gpus=1.5), "gpus must be whole or less than 1"),
        *((one(replicas=count), "replicas must be a count") for count in (0, -1, "0-0", "3-2", "two", 1.5, True)),
        (one(options={"num_cxt": 1}), "did you mean num_ctx"),
        (one(options={"num_thread": 4}), "a thread for each of its cpus"),
        (one(options=[1]), "options must be a mapping"),
        (one(insecure="no"), "insecure must be true or false"),
        (one() | {"gateways": 0}, "gateways must be a whole number"),
        ({"models": [{"model": name, "cpus": 1} for name in ("tiny", "Tiny:latest")]}, "list a model once"),
    ],
)
def test_a_wrong_argument_is_named(args, message):
    with pytest.raises(InvalidRequestError, match=message):
        app(args)


def test_the_spellings_of_a_name_are_one_model():
    spellings = "tiny", "Tiny:latest", "library/tiny", "registry.ollama.ai/library/tiny", "tiny:local"
    assert {name_key(name) for name in spellings} == {"tiny:latest"} != {name_key("tiny:1b")}


@pytest.mark.parametrize(
    ("resources", "options"),
    [
        ({"CPU": 6.0}, {"num_thread": 6, "num_gpu": 0}),
        ({"CPU": 16.0}, {"num_thread": 8, "num_gpu": 0}),
        ({"CPU": 0.5, "GPU": 0.25}, {"num_thread": 1}),
        ({"GPU": 1.0}, {"num_thread": 1}),
    ],
)
def test_a_replica_keeps_to_what_ray_gave_it_and_to_the_physical_cores(monkeypatch, resources, options):
    monkeypatch.setattr(machine, "cores", lambda: 8)
    assert fixed_options(resources) == options


def test_settings_travel_to_the_nodes_but_their_paths_do_not(monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "4")
    assert "OLLAMA_MODELS" in os.environ
    assert shared_environment()["OLLAMA_NUM_PARALLEL"] == "4"
    assert not {"OLLAMA_MODELS", "OLLAMA_HOST", "PATH"} & shared_environment().keys()


def test_only_the_gateway_is_given_the_key(monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_API_KEY", "secret")
    handles, environment = app(one())._bound_deployment.init_args
    assert environment["OLLAMA_NATIVE_API_KEY"] == "secret"
    assert "secret" not in repr(handles["tiny:latest"]._bound_deployment.init_args)


@pytest.mark.parametrize(
    ("served", "warning"),
    [
        (Served("m", 4, fewest=4, most=9), ""),
        (Served("m", 9), "no node has room for a replica of m, with cpus 9"),
        (Served("m", 1, 2), "no node has room"),
        (Served("m", 4, fewest=5, most=5), "need 20 CPUs and the cluster has 16"),
        (Served("m", 1, 0.5, fewest=3, most=3), "need 1.5 GPUs and the cluster has 1"),
    ],
)
def test_replicas_that_would_wait_for_ever_are_announced(served, warning):
    said = " ".join(shortages(Config((served,)), [{"CPU": 8}, {"CPU": 8, "GPU": 1}]))
    assert warning in said
    assert bool(said) == bool(warning)


def test_without_ray_the_command_says_how_to_get_it():
    script = "import sys; sys.modules['ray'] = None; from ollama_native.cli import main; main()"
    ran = subprocess.run([sys.executable, "-c", script, "cluster", "tiny"], capture_output=True, text=True)
    assert ran.returncode == 1
    assert ran.stderr == "Error: a cluster needs Ray Serve; install it with: pip install 'ollama-native[cluster]'\n"
