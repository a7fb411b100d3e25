"""The dry run and the load of a model's image encoder."""

from dataclasses import dataclass, replace
from pathlib import Path

from ollama_native import settings
from ollama_native.estimate import CPU, Need
from ollama_native.native import core
from ollama_native.planning.projector_file import projector_file
from ollama_native.planning.shape import Shape
from ollama_native.planning.source import Source, explained
from ollama_native.request import ModelSpec

PIXEL_BYTES = 120_000_000
"""One image on its way to the encoder: decoded, resized, and cut into tiles of floats."""


@dataclass(frozen=True)
class ProjectorPlan:
    path: Path
    gpu: str | None
    bounds: dict[str, int]
    """On the rows of an image, where the model's own do not suit the window."""
    same_batch_rows: int
    cache_bytes: int
    needs: dict[str, Need]

    def widened(self, shape: Shape) -> Shape:
        """With a batch that takes all rows that attend to each other."""
        return replace(shape, num_batch=max(shape.num_batch, min(self.same_batch_rows, shape.num_ctx)))

    def load(self, spec: ModelSpec, model: core.Model, shape: Shape) -> core.Projector:
        with explained(_projector_of(spec), "its weights and buffers"):
            flash, gpu = shape.flash_attention, self.gpu
            return core.Projector(
                self.path, model, threads=shape.threads, flash_attention=flash, gpu=gpu, **self.bounds
            )


def plan_projector(source: Source, shape: Shape, gpu: str | None) -> ProjectorPlan | None:
    """Raises `ModelFileError` for a projector that cannot be used."""
    if shape.embeds or not (path := projector_file(source.spec, source.headers)):
        return None
    with explained(_projector_of(source.spec)):
        bounds, needs = _measure(path, shape)
        sizes = needs.bytes
        if gpu:
            sizes = core.measure_projector(path, flash_attention=shape.flash_attention, gpu=gpu, **bounds).bytes
            # Upstream measures its buffers by allocating them, and counts none where a full GPU refuses.
            sizes[gpu] = max(sizes.get(gpu, 0), needs.bytes[CPU])
    cache_bytes, weights = settings.image_cache_bytes(), path.stat().st_size
    by_device = {CPU: Need()} | {device: Need(working=size) for device, size in sizes.items()}
    # Upstream gives one sum for a device.
    by_device[gpu or CPU] += Need(weights=weights, working=-min(weights, sizes[gpu or CPU]))
    by_device[CPU] += Need(cache=cache_bytes, working=PIXEL_BYTES)
    return ProjectorPlan(path, gpu, bounds, needs.most_rows * needs.both_ways, cache_bytes, by_device)


def _measure(path: Path, shape: Shape) -> tuple[dict[str, int], core.ProjectorNeeds]:
    """A model that resizes images gives one at most half of the window, to leave room for a question and a reply."""

    def within(**bounds: int) -> tuple[dict[str, int], core.ProjectorNeeds]:
        return bounds, core.measure_projector(path, flash_attention=shape.flash_attention, gpu=None, **bounds)

    half = shape.num_ctx // 2
    if (own := within())[1].most_rows <= half:
        return own
    try:
        return within(most_rows=half)
    except RuntimeError:  # Its smallest image is larger than that.
        return within(least_rows=half, most_rows=half)


def _projector_of(spec: ModelSpec) -> ModelSpec:
    return replace(spec, name=f"the projector of {spec.name}")
