"""A greyscale image in a plain buffer, so that the capture worker can pass it on without loading NumPy."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Self, cast

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type Luma = NDArray[np.uint8]


class LumaPlane(NamedTuple):
    data: memoryview  # `height` rows of `stride` bytes
    width: int
    height: int
    stride: int
    is_limited_range: bool = False  # the levels span 16 to 235, as in most video

    @classmethod
    def from_array(cls, pixels: Luma) -> Self:
        """The result shares the memory of `pixels`, if that is contiguous."""
        height, width = pixels.shape
        return cls(
            (pixels if pixels.flags.c_contiguous else pixels.copy()).data.cast("B"), width, height, width
        )

    def get_row(self, index: int) -> bytes:
        start = index * self.stride
        return self.data[start : start + self.width].tobytes()

    def to_array(self) -> Luma:
        """Return a full-range copy without row padding."""
        rows = cast(Luma, self.data.cast("B", (self.height, self.stride)))
        return _import_kernel()(rows, self.width, 1, self.is_limited_range)


@cache
def _import_kernel() -> Callable[[Luma, int, int, bool], Luma]:
    from emosense.firmware.kernels import extract_luma  # imports NumPy

    return extract_luma
