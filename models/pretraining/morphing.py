"""Morphs pairs of faces. The results are new identities, and expressions at every intensity."""

import torch
from torch.nn import functional

from emosense.models.pretraining.augmentation import blur_images, sample_bernoulli, sample_uniform
from emosense.models.pretraining.sample_set import CANVAS_PIXELS

FLOW_GRID_POINTS = 48  # per side
LIGHTING_SIGMA_PIXELS = 9.0
NOSE_ROW = 0.55 * CANVAS_PIXELS


def morph_faces(
    canvases: tuple[torch.Tensor, torch.Tensor], meshes: tuple[torch.Tensor, torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return uint8 morphs from each first face towards the second, and the second's smallest weight in each.

    `meshes` are float[n, points, 2] in canvas pixels. The upper and lower face may take different weights.
    The lighting and skin tone stay those of the first face.
    """
    count, device = len(canvases[0]), canvases[0].device
    upper, other = (sample_uniform(count, 0.25, 1.15, device).clamp(max=1) for _ in range(2))
    lower = torch.lerp(upper, other**2, sample_bernoulli(count, 0.4, device))

    def get_weights(rows: torch.Tensor) -> torch.Tensor:
        return torch.lerp(upper, lower, torch.sigmoid((rows - NOSE_ROW) / 3))

    exaggeration = sample_uniform(count, 0.9, 1.2, device)
    mesh = torch.lerp(meshes[0], meshes[1], get_weights(meshes[0][..., 1:]) * exaggeration)
    logs = [(image + 12).log() for image in _warp_to_mesh(canvases, meshes, mesh)]
    lighting = [blur_images(log, torch.full_like(upper, LIGHTING_SIGMA_PIXELS)) for log in logs]
    details = [log - light for log, light in zip(logs, lighting, strict=True)]
    rows = torch.arange(CANVAS_PIXELS, device=device)[:, None]
    blend = torch.lerp(details[0], details[1], get_weights(rows) * sample_uniform(count, 0.6, 1, device))
    morphs = (lighting[0] + blend * sample_uniform(count, 1, 1.25, device)).exp() - 12
    return morphs.round().clamp(0, 255).byte(), torch.minimum(upper, lower).flatten()


def _warp_to_mesh(
    canvases: tuple[torch.Tensor, ...], meshes: tuple[torch.Tensor, ...], target: torch.Tensor
) -> list[torch.Tensor]:
    """Return each of `canvases` with its mesh moved onto `target`, by inverse distance weighting."""
    axis = torch.linspace(0, CANVAS_PIXELS, FLOW_GRID_POINTS, device=target.device)
    grid = torch.cartesian_prod(axis, axis).flip(1)
    weights = (torch.cdist(grid.expand(len(target), -1, -1), target) ** 2 + 2) ** -2
    weights /= weights.sum(2, keepdim=True)
    warped = []
    for images, mesh in zip(canvases, meshes, strict=True):
        coarse = (grid + weights @ (mesh - target)).mT.unflatten(2, (FLOW_GRID_POINTS, FLOW_GRID_POINTS))
        source = functional.interpolate(coarse, CANVAS_PIXELS, mode="bilinear", align_corners=True)
        source = source.movedim(1, -1) * 2 / CANVAS_PIXELS - 1
        sampled = functional.grid_sample(
            images[:, None].float(), source, "bicubic", "border", align_corners=True
        )
        warped.append(sampled[:, 0].clamp(0, 255))
    return warped
