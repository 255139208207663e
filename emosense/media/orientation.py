"""The rotation and mirroring that make a camera's frames upright."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # the settings import this module, and must load without NumPy
    import numpy as np
    from numpy.typing import NDArray

Region = tuple[float, float, float, float]  # x, y, width and height, as fractions of the image size
WHOLE_IMAGE: Region = (0, 0, 1, 1)


class Orientation(NamedTuple):
    rotation: int = 0  # degrees, clockwise
    mirror: bool = False  # applied after the rotation

    def apply(self, pixels: "NDArray[np.uint8]") -> "NDArray[np.uint8]":
        """Return the greyscale or colour `pixels` rotated and mirrored, as a contiguous array."""
        for _ in range(self.rotation // 90):
            pixels = pixels[::-1].swapaxes(0, 1)
        pixels = pixels[:, ::-1] if self.mirror else pixels
        return pixels if pixels.flags.c_contiguous else pixels.copy()

    def get_source_view(self, pixels: "NDArray[np.uint8]") -> "NDArray[np.uint8]":
        """Return the view of `pixels` that `apply` maps to `pixels`. It shares their memory."""
        pixels = pixels[:, ::-1] if self.mirror else pixels
        for _ in range(self.rotation // 90):
            pixels = pixels.swapaxes(0, 1)[::-1]
        return pixels

    def rotate_by(self, degrees: int) -> "Orientation":
        """Return the orientation that equals this one followed by a clockwise rotation of `degrees`."""
        return Orientation((self.rotation + (-degrees if self.mirror else degrees)) % 360, self.mirror)

    def transform_region(self, region: Region, target: "Orientation") -> Region:
        """Convert `region` from this orientation's coordinates to those of `target`."""
        if target == self:
            return region
        x, y = region[:2]
        width, height = min(region[2], 1 - x), min(region[3], 1 - y)
        x = 1 - x - width if self.mirror else x
        for _ in range((target.rotation - self.rotation) % 360 // 90):
            x, y, width, height = 1 - y - height, x, height, width
        x = 1 - x - width if target.mirror else x
        return abs(round(x, 6)), abs(round(y, 6)), round(width, 6), round(height, 6)


UPRIGHT = Orientation()


def contains_point(region: Region, x: float, y: float) -> bool:
    left, top, width, height = region
    return left <= x <= left + width and top <= y <= top + height


def convert_to_crop(region: Region, crop: Region) -> Region:
    """Return `region` as fractions of `crop`. It is not clipped, so its values may be outside 0 to 1."""
    (x, y, width, height), (left, top, crop_width, crop_height) = region, crop
    return (x - left) / crop_width, (y - top) / crop_height, width / crop_width, height / crop_height


def compute_pixel_bounds(region: Region, width: int, height: int) -> tuple[int, int, int, int]:
    """Return `region` in pixels. It is inside an image of `width` by `height`, and is never empty."""
    x, y, region_width, region_height = region
    left, top = min(round(x * width), width - 1), min(round(y * height), height - 1)
    right, bottom = (
        min(round((x + region_width) * width), width),
        min(round((y + region_height) * height), height),
    )
    return left, top, max(right - left, 1), max(bottom - top, 1)


def crop_pixels(pixels: "NDArray[np.uint8]", region: Region) -> "NDArray[np.uint8]":
    """Return the view of `pixels` that `region` covers."""
    if region == WHOLE_IMAGE:
        return pixels
    left, top, width, height = compute_pixel_bounds(region, pixels.shape[1], pixels.shape[0])
    return pixels[top : top + height, left : left + width]
