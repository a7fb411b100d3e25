"""The commands and their flags. Each imports what it needs when it runs, so that `--help` is quick."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ollama_native import __version__
from ollama_native.cli import completion, spelling
from ollama_native.errors import InvalidRequestError, UnsupportedError
from ollama_native.printable import guard_log

app = typer.Typer(
    help="Run language models. Commands use the server at OLLAMA_HOST if there is one, and work without it.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# Typer does not export it, and takes it from Click in some releases and from a copy of its own in others.
_UsageError: Any = typer.BadParameter.__base__
_ANY_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True}


def parse_and_run(words: list[str]) -> int:
    """Returns the exit status. Typer itself ends quietly on Ctrl-C and on a closed pipe."""
    guard_log()
    invoke = partial(app, spelling.for_typer(words), prog_name="ollama-native", standalone_mode=False)
    if completion.asked_by_bash():
        completion.answer_bash(invoke)
        return 0
    try:
        return invoke() or 0
    except _UsageError as error:
        raise InvalidRequestError(f"{error.format_message().rstrip('.')} (see --help)") from None


def _model(help: str, metavar: str = "MODEL") -> Any:
    return typer.Argument(metavar=metavar, help=help, autocompletion=completion.stored_names)


_Stored = Annotated[str, _model("A stored model.")]
_Runnable = Annotated[str, _model("A stored model, a name to pull, a GGUF file or a safetensors folder.")]
_Prefix = Annotated[str, typer.Argument(metavar="PREFIX", help="Only names that start so.", show_default=False)]
_Insecure = Annotated[bool, typer.Option("--insecure", help="Reach the registry over plain HTTP.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from ollama_native.cli.managing import note_server_version

        print(f"ollama-native version is {__version__}", flush=True)
        note_server_version()
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("-v", "--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Holds the flags that come before a command."""


@app.command()
def run(
    name: _Runnable,
    prompt: Annotated[
        list[str] | None,
        typer.Argument(metavar="PROMPT", help="Piped input goes before it. Leave it out to chat."),
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show timings.")] = False,
    format: Annotated[
        str,
        typer.Option("--format", metavar="FORMAT", help="Hold replies to json, a JSON schema or a list of choices."),
    ] = "",
    keepalive: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the idle model stays loaded, such as 10m.")
    ] = "",
    think: Annotated[
        str, typer.Option(metavar="[=LEVEL]", help="Think first. LEVEL is true, false, low, medium, high or max.")
    ] = "",
    hidethinking: Annotated[bool, typer.Option("--hidethinking", help="Print only the answer.")] = False,
    nowordwrap: Annotated[bool, typer.Option("--nowordwrap", help="Let the terminal break lines.")] = False,
    insecure: _Insecure = False,
    truncate: Annotated[bool, typer.Option(help="Embedding models: cut input that is too long, or refuse it.")] = True,
    dimensions: Annotated[
        int | None, typer.Option(metavar="N", help="Embedding models: keep the first N dimensions.")
    ] = None,
) -> None:
    """Run a model, pulling it first if it is missing."""
    from ollama_native.cli.preferences import Preferences, read_format, read_keep_alive, read_think
    from ollama_native.cli.run import run_model

    preferences = Preferences(
        format=read_format(format),
        think=read_think(think),
        keep_alive=read_keep_alive(keepalive),
        verbose=verbose,
        hide_thinking=hidethinking,
        word_wrap=not nowordwrap,
    )
    run_model(name, prompt or [], preferences, insecure=insecure, truncate=truncate, dimensions=dimensions)


@app.command("start", hidden=True)
@app.command()
def serve(
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM certificate, followed by its chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its private key, if that is in another file.")
    ] = None,
) -> None:
    """Serve the Ollama, OpenAI and Anthropic HTTP APIs (also: start).

    OLLAMA_HOST sets the address (127.0.0.1:11434), and OLLAMA_MODELS the store (~/.ollama/models).
    With OLLAMA_NATIVE_API_KEY set, clients must send that key. OLLAMA_NATIVE_LOG_FORMAT=json logs each request.
    Variables named OLLAMA_NATIVE_MAX_* limit what a request may cost. A refusal names its variable, and
    docs/limits.md lists them all.
    """
    from ollama_native.cli import serving

    serving.serve(tls_cert=tls_cert, tls_key=tls_key)


@app.command()
def cluster(
    names: Annotated[list[str], _model("Models to serve. A node that lacks one pulls it.", "MODEL...")],
    replicas: Annotated[
        str, typer.Option(metavar="COUNT", help="Copies of each model, or a range such as 1-8 that follows the load.")
    ] = "1",
    cpus: Annotated[float | None, typer.Option(metavar="COUNT", help="Cores, and so threads, for each copy.")] = None,
    gpus: Annotated[float | None, typer.Option(metavar="COUNT", help="GPUs for each copy, or a part of one.")] = None,
    insecure: _Insecure = False,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="As for serve, on the head node.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="As for serve, on the head node.")] = None,
) -> None:
    """Serve models from the machines of a Ray cluster.

    Start Ray first, with `ray start --head`. Its head node listens at OLLAMA_HOST. Give --cpus or --gpus.
    """
    from ollama_native.cli import clustering

    clustering.serve(
        names, replicas=replicas, cpus=cpus, gpus=gpus, insecure=insecure, tls_cert=tls_cert, tls_key=tls_key
    )


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="MODEL", help="The name to store it under.")],
    file: Annotated[
        Path | None, typer.Option("-f", "--file", metavar="FILE", help="The Modelfile, if it is not ./Modelfile.")
    ] = None,
    quantize: Annotated[
        str | None,
        typer.Option("-q", "--quantize", metavar="TYPE", help="Quantise the weights, for example to q4_K_M."),
    ] = None,
    draft_quantize: Annotated[str | None, typer.Option(metavar="TYPE", help="Quantise the DRAFT model.")] = None,
    experimental: Annotated[bool, typer.Option("--experimental", hidden=True)] = False,
) -> None:
    """Create a model from a Modelfile."""
    from ollama_native.cli import managing

    if experimental:
        raise UnsupportedError("--experimental makes MLX models, which cannot be run; leave it out to convert to GGUF")
    managing.create(name, managing.read_modelfile(file), quantize=quantize, draft_quantize=draft_quantize)


@app.command()
def show(
    name: _Stored,
    license: Annotated[bool, typer.Option("--license", help="Only its licence.")] = False,
    modelfile: Annotated[bool, typer.Option("--modelfile", help="Only a Modelfile that makes it.")] = False,
    parameters: Annotated[bool, typer.Option("--parameters", help="Only its parameters.")] = False,
    system: Annotated[bool, typer.Option("--system", help="Only its system message.")] = False,
    template: Annotated[bool, typer.Option("--template", help="Only its template.")] = False,
    verbose: Annotated[bool, typer.Option("-v", "--verbose", help="Add its metadata and tensors.")] = False,
) -> None:
    """Describe a model."""
    from ollama_native.cli.showing import print_model

    flags = {"license": license, "modelfile": modelfile, "parameters": parameters, "system": system}
    parts = [part for part, wanted in {**flags, "template": template}.items() if wanted]
    if len(parts) > 1:
        raise InvalidRequestError(
            "only one of '--license', '--modelfile', '--parameters', '--system', or '--template' can be specified"
        )
    print_model(name, *parts, verbose=verbose)


@app.command("ls", hidden=True)
@app.command("list")
def list_models(prefix: _Prefix = "") -> None:
    """List the stored models (also: ls)."""
    from ollama_native.cli.listing import print_stored

    print_stored(prefix)


@app.command()
def ps(prefix: _Prefix = "") -> None:
    """List the models that the server has loaded."""
    from ollama_native.cli.listing import print_running

    print_running(prefix)


@app.command()
def stop(
    name: Annotated[
        str, typer.Argument(metavar="MODEL", help="A loaded model.", autocompletion=completion.running_names)
    ],
) -> None:
    """Unload a model from the server."""
    from ollama_native.cli import managing

    managing.stop(name)


@app.command()
def pull(
    name: Annotated[str, _model("A registry's name, or hf.co/OWNER/NAME with a tag such as :Q4_K_M.")],
    insecure: _Insecure = False,
) -> None:
    """Download a model from a registry."""
    from ollama_native.cli import managing

    managing.pull(name, insecure=insecure)


@app.command()
def push(name: _Stored, insecure: _Insecure = False) -> None:
    """Upload a model to the registry in its name."""
    from ollama_native.cli import managing

    managing.push(name, insecure=insecure)


@app.command()
def cp(
    source: Annotated[str, _model("A stored model.", "SOURCE")],
    destination: Annotated[str, typer.Argument(metavar="DESTINATION", help="A model of this name is replaced.")],
) -> None:
    """Give a model a second name."""
    from ollama_native.cli import managing

    managing.copy(source, destination)


@app.command()
def rm(names: Annotated[list[str], _model("Stored models.", "MODEL...")]) -> None:
    """Remove models."""
    from ollama_native.cli import managing

    managing.remove(names)


@app.command("export")
def export_model(
    name: Annotated[str, _model("A model in the store at OLLAMA_MODELS.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The archive to write.")],
) -> None:
    """Write a model to one archive."""
    from ollama_native.cli import managing

    managing.export_model(name, file)


@app.command("import")
def import_model(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An archive that export wrote.")],
    name: Annotated[str | None, typer.Argument(metavar="MODEL", help="A name in place of the archive's.")] = None,
) -> None:
    """Store the model of an archive."""
    from ollama_native.cli import managing

    managing.import_model(file, name)


@app.command()
def verify(
    names: Annotated[list[str] | None, _model("Models in the store at OLLAMA_MODELS, or else all.", "MODEL...")] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Fetch damaged and missing blobs again.")] = False,
    insecure: _Insecure = False,
) -> None:
    """Find damaged and missing blobs."""
    from ollama_native.cli import verifying

    verifying.verify(names or [], repair=repair, insecure=insecure)


@app.command()
def batch(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A JSON request on each line, or - for a pipe.")],
    output: Annotated[
        Path | None, typer.Argument(metavar="OUTPUT", help="Where the results go, if not to standard output.")
    ] = None,
    model: Annotated[
        str,
        typer.Option(
            "--model", metavar="MODEL", help="For lines that name none.", autocompletion=completion.stored_names
        ),
    ] = "",
    parallel: Annotated[int, typer.Option(metavar="N", min=1, max=512, help="Requests to send at once.")] = 32,
) -> None:
    """Answer a file of requests, in order.

    A line is the body of /api/chat, /api/generate, /api/embed or /api/rerank, such as {"prompt": "Hello"}.
    After an interruption, the same command carries on where OUTPUT ends.
    """
    from ollama_native.cli.batch.command import run_batch

    run_batch(source, output, model, parallel)


@app.command()
def doctor() -> None:
    """Show what computes here, and why a GPU is not in use."""
    from ollama_native.cli.doctor import report

    report.doctor()


@app.command()
def bench(
    name: _Runnable,
    seconds: Annotated[int, typer.Option(min=1, metavar="N", help="About the longest to measure for.")] = 60,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A load option, such as num_gpu=0. Can be repeated.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Measure how fast a model is on this machine."""
    from ollama_native.cli.bench import report

    report.bench(name, seconds, option or [], as_json=json)


@app.command("help")
def show_help() -> None:
    """Show this help, or with a command's name that command's."""
    # Here to be listed and completed: `spelling` turns it into --help.


@app.command("logout", hidden=True, context_settings=_ANY_ARGUMENTS)
@app.command("login", hidden=True, context_settings=_ANY_ARGUMENTS)
@app.command("signout", hidden=True, context_settings=_ANY_ARGUMENTS)
@app.command(hidden=True, context_settings=_ANY_ARGUMENTS)
def signin() -> None:
    """Not part of ollama-native."""
    raise UnsupportedError("ollama.com accounts are Ollama's own service and not part of ollama-native")


@app.command(hidden=True, context_settings=_ANY_ARGUMENTS)
def launch() -> None:
    """Not part of ollama-native."""
    raise UnsupportedError(
        "launch is Ollama's own and not part of ollama-native; start `ollama-native serve` and give the app its address"
    )
