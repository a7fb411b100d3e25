"""All that is public, as the code has it now. A line is a subject, and after a colon one fact about it."""

import json
import re

import typer

from ollama_native import InvalidRequestError, options
from ollama_native.cli import commands
from ollama_native.cli.repl import help as chat_help
from ollama_native.cluster.config import Config, Served
from ollama_native.server.app import create_app
from ollama_native.server.metrics import Metrics
from ollama_native.server.openapi.document import document
from tests.models import ROOT
from tests.public import library

_FOR_DEVELOPERS = {"bench", "test", "dev", "debug", "sanitize"}
_READERS_OF_VARIABLES = ("python/ollama_native/**/*.py", "cmake/*.cmake", "vendor/ggml/fetch.py")


def facts():
    return {
        *library.facts(),
        *(f"option {name} = {default!r}" for name, default in options.DEFAULTS.items()),
        *_commands(),
        *_chat_commands(),
        *_routes(),
        *_metrics(),
        *_cluster_keys(),
        *(f"variable {name}" for name in variables()),
        *(f"extra {name}" for name in extras() - _FOR_DEVELOPERS),
        *(f"preset {name}" for name in presets() - _FOR_DEVELOPERS),
    }


def parsers():
    """By the command's name. That of the flags before any command is the empty one."""
    root = typer.main.get_command(commands.app)
    return {"": root, **root.commands}


def variables():
    sources = (path.read_text("utf-8") for pattern in _READERS_OF_VARIABLES for path in ROOT.glob(pattern))
    return {name for source in sources for name in re.findall(r'(?:"|ENV{)(OLLAMA_[A-Z_]*[A-Z])["}]', source)}


def extras():
    table = (ROOT / "pyproject.toml").read_text().partition("[project.optional-dependencies]")[2].partition("\n[")[0]
    return set(re.findall(r"^([\w-]+) = ", table, re.MULTILINE))


def presets():
    listed = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
    return {preset["name"] for preset in listed if not preset.get("hidden")}


def _commands():
    for name, parser in parsers().items():
        yield (subject := f"command ollama-native {name}".strip())
        arguments = [each for each in parser.params if each.param_type_name == "argument"]
        for each in parser.params:
            default = "" if each.required else f" = {each.default!r}"
            many = "..." if each.nargs == -1 or each.multiple else ""
            if each in arguments:
                yield f"{subject}: argument {arguments.index(each) + 1} {each.metavar.rstrip('.')}{many}{default}"
            else:
                value = "" if each.is_flag else f" VALUE{many}"
                yield from (f"{subject}: flag {flag}{value}{default}" for flag in each.opts)
                yield from (f"{subject}: flag {flag} = False" for flag in each.secondary_opts)


def _chat_commands():
    text = chat_help.GENERAL + chat_help.SET + chat_help.SHOW
    return (f"chat {words}" for words in re.findall(r"(?<= )/(?:(?:set|show) [a-z]+|[a-z?]+)", text))


def _routes():
    routes = create_app(None).routes
    yield from (f"route {route.path_format} {method}" for route in routes for method in route.methods)
    described = document(routes, has_key=False)
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            replies = [reply for status, reply in operation["responses"].items() if status != "default"]
            for verb, messages in ("takes", [operation.get("requestBody", {})]), ("gives", replies):
                schemas = [each["schema"] for message in messages for each in message.get("content", {}).values()]
                keys = _keys({"anyOf": schemas}, described["components"]["schemas"])
                yield from (f"route {path} {method.upper()}: {verb} {key}" for key in keys)


def _keys(schema, definitions):
    if "$ref" in schema:
        return _keys(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    parts = [part for keyword in ("anyOf", "oneOf", "allOf") for part in schema.get(keyword, ())]
    return {*schema.get("properties", ()), *(key for part in parts for key in _keys(part, definitions))}


def _metrics():
    metrics = Metrics()
    # A metric shows its labels only once it has a sample, and the library has no other way to ask for them.
    labelled = [each for each in vars(metrics).values() if hasattr(each, "_labelnames")]
    families = [(each.describe()[0], each._labelnames) for each in labelled]
    for family, labels in [*families, *((each, each._labelnames) for each in metrics.collect())]:
        yield (subject := f"metric {family.name}{'_total' if family.type == 'counter' else ''}")
        yield f"{subject}: {family.type}"
        yield from (f"{subject}: label {label}" for label in labels)


def _cluster_keys():
    for subject, kind in ("args", Config), ("model", Served):
        try:
            kind.parse(None)
        except InvalidRequestError as error:
            keys = re.search(r"the keys (.*), not None", str(error))[1].split(", ")
        yield from (f"cluster {subject}: key {key}" for key in keys)
