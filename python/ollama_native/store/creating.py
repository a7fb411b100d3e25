"""Stores the model that a Modelfile or a request to `/api/create` describes."""

from ollama_native import options
from ollama_native.errors import NotFoundError
from ollama_native.events import Progress, Report
from ollama_native.request import ModelSpec
from ollama_native.store.customising import checked, customise
from ollama_native.store.draft import drafting
from ollama_native.store.importing import assemble
from ollama_native.store.inputs import Inputs, local_inputs, naming, uploaded_inputs
from ollama_native.store.locating import SOURCES, is_stored
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.names import Name
from ollama_native.store.pulling import pull
from ollama_native.store.recipe import Recipe
from ollama_native.store.reporting import silent
from ollama_native.store.store import Store


def create(
    name: str,
    modelfile: Modelfile,
    store: Store,
    progress: Report | None = None,
    quantize: str | None = None,
    draft_quantize: str | None = None,
) -> ModelSpec:
    """Store the model as `name`, replacing any of that name. A create that fails stores nothing under it."""
    parsed, report = Name.parse(name), progress or silent
    recipe = Recipe(
        template=modelfile.template,
        system=modelfile.system,
        licenses=tuple(modelfile.licenses),
        parameters=options.check(modelfile.parameters, strict=True),
        messages=tuple(modelfile.messages),
        renderer=modelfile.renderer,
        parser=modelfile.parser,
        requires=modelfile.requires,
        quantize=quantize,
        draft_quantize=draft_quantize,
    )
    modelfile.report_warnings(report)
    _create(parsed, checked(recipe), local_inputs(modelfile, store), store, report)
    return store.resolve(name)


def create_from(name: str, recipe: Recipe, store: Store, progress: Report | None = None) -> None:
    """As `create`, from a stored model or uploaded blobs. Uploads stay in the store, whether or not it succeeds."""
    parsed, inputs = Name.parse(name), uploaded_inputs(recipe, store)
    with naming(inputs.names):
        _create(parsed, checked(recipe), inputs, store, progress or silent)


def _create(name: Name, recipe: Recipe, inputs: Inputs, store: Store, report: Report) -> None:
    if inputs.base:
        _fetch_base(inputs.base, store, report)
    with drafting(store, name, report) as draft:
        model = assemble(draft, inputs, recipe.quantize or None, recipe.draft_quantize or None)
        customise(draft, model, recipe)
        for layer in model.layers:
            report(Progress(f"{'using existing' if draft.keep(layer) else 'creating new'} layer {layer.digest}"))
        draft.commit(name, model.layers, model.config)
    report(Progress("success"))


def _fetch_base(name: str, store: Store, report: Report) -> None:
    if not is_stored(name, store):
        try:
            # Clients take `success` for the end, but this is only the start.
            pull(name, store, lambda progress: None if progress.status == "success" else report(progress))
        except NotFoundError as error:
            raise NotFoundError(f"model '{name}' not found: {error}; give {SOURCES}") from None
    store.resolve(name)  # Refuses a base that is damaged, or has no weights to build on.
