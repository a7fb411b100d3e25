"""The commands and their flags. Each imports what it needs when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from ollama_native import __version__
from ollama_native.progress import terminal_progress

app = typer.Typer(
    help="Run language models on this machine, with or without a server.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ollama-native version is {__version__}", flush=True)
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
    name: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A stored model, hf.co/OWNER/NAME, a GGUF file or a safetensors folder."),
    ],
    prompt: Annotated[
        list[str] | None,
        typer.Argument(metavar="PROMPT", help="Piped input goes before it. Leave it out to chat."),
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show timings and what computes.")] = False,
    format: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help="Hold replies to json, or to a JSON schema given as text.")
    ] = "",
    truncate: Annotated[bool, typer.Option(help="Embedding models: cut input that is too long, or refuse it.")] = True,
    dimensions: Annotated[
        int | None, typer.Option(metavar="N", help="Embedding models: keep the first N dimensions.")
    ] = None,
) -> None:
    """Run a model, pulling it first if it is missing."""
    from ollama_native.cli.run import run_model

    run_model(name, prompt or [], verbose=verbose, format=format, truncate=truncate, dimensions=dimensions)


@app.command()
def pull(
    name: Annotated[str, typer.Argument(metavar="MODEL", help="hf.co/OWNER/NAME, with a tag such as :Q4_K_M.")],
) -> None:
    """Download a model into the store."""
    from ollama_native import store

    with terminal_progress(plain=True) as progress:
        store.pull(name, store.Store(), progress)


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="MODEL", help="The name to store it under.")],
    file: Annotated[Path, typer.Option("-f", "--file", metavar="FILE", help="The Modelfile.")] = Path("Modelfile"),
    quantize: Annotated[
        str | None,
        typer.Option("-q", "--quantize", metavar="TYPE", help="Quantise the weights, for example to q4_K_M."),
    ] = None,
) -> None:
    """Create a model from a Modelfile."""
    from ollama_native import store

    modelfile = store.Modelfile.read(file)
    with terminal_progress(plain=True) as progress:
        store.create(name, modelfile, store.Store(), progress, quantize=quantize)


@app.command("ls", hidden=True)
@app.command("list")
def list_models(
    prefix: Annotated[str, typer.Argument(metavar="PREFIX", help="Only names that start so.", show_default=False)] = "",
) -> None:
    """List the stored models (also: ls)."""
    from ollama_native.cli.listing import model_table
    from ollama_native.store import Store

    models = [model for model in Store().list() if model.name.lower().startswith(prefix.lower())]
    print(model_table(models), flush=True)


@app.command("start", hidden=True)
@app.command()
def serve() -> None:
    """Serve the Ollama and OpenAI HTTP APIs (also: start).

    OLLAMA_HOST sets the address (127.0.0.1:11434), and OLLAMA_MODELS the store (~/.ollama/models).
    """
    from ollama_native import server

    server.serve()
