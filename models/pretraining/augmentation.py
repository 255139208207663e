"""Image augmentation on the training device: alignment error, lighting, blur, noise and occlusion.

Images are float[n, side, side] in grey levels from 0 to 255. Per-image parameters have shape [n, 1, 1].
"""

import math

import torch
from torch.nn import functional

from emosense.models.pretraining.sample_set import CANVAS_FACE_PIXELS, CANVAS_PIXELS

MIN_ASPECT, MAX_ASPECT = 0.64, 1.4  # a 16:9 view squeezed into 704x576 has 0.69; 4:3 stretched to 16:9, 1.33


def sample_bernoulli(count: int, probability: float | torch.Tensor, device: torch.device) -> torch.Tensor:
    return (torch.rand(count, 1, 1, device=device) < probability).float()


def sample_uniform(count: int, low: float, high: float, device: torch.device) -> torch.Tensor:
    return torch.empty(count, 1, 1, device=device).uniform_(low, high)


def sample_alignment_errors(
    count: int, jitter: float, distortion_probability: float, device: torch.device
) -> tuple[torch.Tensor, ...]:
    """Return affine maps float[n, 2, 3] from a detected box to the canvas, their roll in radians, and signs.

    Both spaces are in face sizes from the centre. The sign is -1 where the map mirrors. `jitter` scales the
    errors. With `distortion_probability`, a map has a wrong aspect ratio at the same area, as detected.
    """
    noise = torch.randn(6, count, device=device) * jitter
    distorted = sample_bernoulli(count, distortion_probability, device)
    log_aspect = sample_uniform(count, math.log(MIN_ASPECT), math.log(MAX_ASPECT), device) * distorted
    stretch = (log_aspect.flatten() / 2 + noise[4] * 0.02).exp()
    sign = 1 - 2 * sample_bernoulli(count, 0.5, device).flatten()
    zoom, roll = (noise[2] * 0.04).exp(), noise[3] * 0.05
    cos, sin = zoom * roll.cos(), zoom * roll.sin()
    rows = [
        sign * cos / stretch, -sin / stretch + noise[5] * 0.015, noise[0] * 0.02,
        sign * sin * stretch, cos * stretch, noise[1] * 0.02,
    ]  # fmt: skip
    return torch.stack(rows, 1).view(count, 2, 3), roll, sign


def create_sampling_grid(maps: torch.Tensor, side: int, zoom: float) -> torch.Tensor:
    """Return float[n, side, side, 2]: where `maps` put the pixels of a patch that spans `zoom` face sizes."""
    axis = ((torch.arange(side, device=maps.device) + 0.5) / side - 0.5) * zoom
    along_x, along_y, origin = maps[:, None, None].unbind(-1)
    return along_x * axis[:, None] + along_y * axis[:, None, None] + origin


def sample_canvases(canvases: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    """Return the bilinear samples of `canvases` at `grid`, which is in face sizes from the centre."""
    scaled = grid * (2 * CANVAS_FACE_PIXELS / CANVAS_PIXELS)
    return functional.grid_sample(canvases[:, None].float(), scaled, "bilinear", "border", False)[:, 0]


def clamp_to_tight_crop(grid: torch.Tensor, probability: float) -> torch.Tensor:
    """Return `grid` clamped as if the image ended inside the face, as far down as the brows."""
    count, device = len(grid), grid.device
    is_cut = torch.rand(count, 1, 1, 1, device=device) < probability
    is_cut = is_cut & (torch.rand(count, 1, 1, 4, device=device) < 0.7)
    left, top, right, bottom = torch.where(is_cut, torch.rand_like(is_cut, dtype=grid.dtype), 9).unbind(-1)
    x, y = grid.unbind(-1)
    return torch.stack(
        [x.clamp(-0.3 - left / 5, 0.3 + right / 5), y.clamp(-0.23 - top / 6, 0.36 + bottom / 6)], -1
    )


def blur_images(images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
    """Return each image under a Gaussian blur of its own `sigma`, in pixels."""
    steps = torch.arange(images.shape[-1], device=images.device)
    kernel = torch.softmax(-((steps[:, None] - steps) ** 2) / (2 * sigma**2), -1)
    return kernel @ images @ kernel.mT


def _occlude_images(images: torch.Tensor, probability: float | torch.Tensor) -> torch.Tensor:
    """Paste a rectangle of another image, in place of a hand, a cup or hair."""
    count, device = len(images), images.device
    axis = torch.linspace(0, 1, images.shape[-1], device=device)
    row_distance = (axis[:, None] - sample_uniform(count, 0, 1, device)).abs()
    rows = row_distance < sample_uniform(count, 0.05, 0.22, device) * sample_bernoulli(
        count, probability, device
    )
    columns = (axis - sample_uniform(count, 0, 1, device)).abs() < sample_uniform(count, 0.05, 0.22, device)
    return torch.where(rows & columns, images.roll(1, 0).mT * sample_uniform(count, 0.3, 1.2, device), images)


def degrade_images(
    images: torch.Tensor,
    occlusion_probability: float | torch.Tensor,
    severity: float,
    blur_scale: float = 1.0,
) -> torch.Tensor:
    """Return `images` as a cheap camera would record them, in whole grey levels.

    `severity` scales the noise and the probabilities of blur, dim light and glare. `blur_scale` scales sigma.
    """
    count, side, device = len(images), images.shape[-1], images.device

    def draw_uniform(low: float, high: float, probability: float = 1.0) -> torch.Tensor:
        values = sample_uniform(count, low, high, device)
        return values if probability == 1 else values * sample_bernoulli(count, probability, device)

    x = (_occlude_images(images / 255, occlusion_probability) + 0.004) ** draw_uniform(-0.45, 0.45).exp()
    coarse = torch.randn(count, 1, 3, 3, device=device)
    lighting = functional.interpolate(coarse, side, mode="bilinear", align_corners=True)[:, 0]
    x = (x * (lighting * draw_uniform(0, 0.35)).exp() * draw_uniform(0.7, 1.15)).clamp(0, 1)
    gain, glare = 1 - draw_uniform(0.4, 0.88, 0.25 * severity), draw_uniform(0, 0.2, 0.2 * severity)
    blurred = blur_images(x, 0.2 + draw_uniform(0.2, 0.9, 0.45 * severity) * blur_scale)
    x = torch.lerp(x, blurred, 1 - draw_uniform(1.3, 2.5, 0.3))  # a negative weight sharpens
    noise = torch.randn_like(x) * (draw_uniform(0, 1) ** 3 * 0.04 * severity * gain.sqrt())
    return ((x * gain * (1 - glare) + glare + noise) * 255).round().clamp(0, 255)


def replace_lower_faces(patches: torch.Tensor, donors: torch.Tensor) -> torch.Tensor:
    """Return aligned `patches` with the mouths of `donors`, joined across the nose with matched lighting."""
    count, side, _ = patches.shape
    axis = torch.arange(side, device=patches.device) / side
    smoothing = (-((axis - axis[:, None]) ** 2) * 25).exp()
    own, donor = (
        (each[:, side * 4 // 9 : side * 6 // 9].mean(1) + 8) @ smoothing for each in (patches, donors)
    )
    weight = torch.sigmoid((axis[:, None] - sample_uniform(count, 0.55, 0.63, patches.device)) * 32)
    return torch.lerp(patches, donors * (own / donor)[:, None], weight).clamp(0, 255)
