"""Renders synthetic variants of real samples, on every core: expressions, closed eyes and covered mouths."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from emosense.models.pretraining.action_units import ACTION_UNITS
from emosense.models.pretraining.expression_synthesis import (
    render_expression,
    render_eye_closure,
    sample_intensities,
)
from emosense.models.pretraining.occlusion import occlude_mouth
from emosense.models.pretraining.sample_set import (
    CANVAS_FACE_PIXELS,
    CANVAS_PIXELS,
    Array,
    SampleSet,
    warp_to_canvas,
)

CHUNK_SIZE = 250
EYE_OFFSET, EYE_TO_MOUTH_DISTANCE = 0.14, 0.41  # in face sizes: above the centre, and vertically

type Renderer = Callable[[np.random.Generator, Array, Array, Any], Array]


def render_aligned_expression(rng: np.random.Generator, canvas: Array, mesh: Array, expression: str) -> Array:
    """Return a random instance of `expression`, realigned as the verifier would follow its mouth corners."""
    intensities = sample_intensities(rng, expression)
    rendered = render_expression(rng, canvas, mesh, CANVAS_FACE_PIXELS, intensities)
    corner_drop = sum(
        intensity * ACTION_UNITS[name].displacements.get("corner", (0, 0))[1]
        for name, intensity in intensities.items()
    )
    growth = corner_drop / EYE_TO_MOUTH_DISTANCE * CANVAS_FACE_PIXELS
    centre = CANVAS_PIXELS / 2
    return warp_to_canvas(rendered, centre, centre + EYE_OFFSET * growth, CANVAS_FACE_PIXELS + growth / 2)


def render_closed_eyes(rng: np.random.Generator, canvas: Array, mesh: Array, closures: Array) -> Array:
    return render_eye_closure(rng, canvas, mesh, CANVAS_FACE_PIXELS, (closures[0], closures[1]))


def render_covered_mouth(rng: np.random.Generator, canvas: Array, mesh: Array, texture: Array) -> Array:
    return occlude_mouth(rng, canvas, mesh, CANVAS_FACE_PIXELS, texture)


def render_samples(
    rng: np.random.Generator, renderer: Renderer, samples: SampleSet, indices: Array, parameters: Array
) -> Array:
    """Return one canvas from `renderer` for each of `indices`, given its row of `parameters`."""
    slices = [slice(start, start + CHUNK_SIZE) for start in range(0, len(indices), CHUNK_SIZE)]
    chunks = (
        (chunk_rng, samples.canvases[indices[rows]], samples.meshes[indices[rows]], parameters[rows])
        for chunk_rng, rows in zip(rng.spawn(len(slices)), slices, strict=True)
    )
    if len(slices) == 1:
        return _render_chunk(renderer, next(chunks))
    with multiprocessing.get_context("forkserver").Pool(initializer=_limit_threads) as pool:
        return np.concatenate(list(pool.imap(partial(_render_chunk, renderer), chunks)))


def _limit_threads() -> None:
    threadpool_limits(1)
    cv2.setNumThreads(1)


def _render_chunk(renderer: Renderer, chunk: tuple[np.random.Generator, Array, Array, Array]) -> Array:
    rng, *columns = chunk
    return np.stack([renderer(rng, *row) for row in zip(*columns, strict=True)])
