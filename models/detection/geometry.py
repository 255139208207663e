"""Face geometry in pixel coordinates of the input image: rotated box, bounding box and landmarks."""

import cmath
import math
from collections.abc import Iterator, Sequence
from typing import Any

Box = tuple[int, int, int, int]  # x, y, width, height
Point = tuple[float, float]

# Eyes, nose tip and mouth corners of the mean upright face, left to right in the image,
# as offsets from the face centre in units of the face size.
LANDMARK_TEMPLATE: tuple[Point, ...] = ((-0.2, -0.14), (0.2, -0.14), (0.0, 0.08), (-0.16, 0.27), (0.16, 0.27))


class RotatedBox:
    """An immutable square with centre (`x`, `y`), side `size` and clockwise `roll` in radians.

    It is a sequence of those four values. Pixel i spans the coordinates i to i + 1.
    """

    def __init__(self, x: float, y: float, size: float, roll: float = 0.0) -> None:
        self.x, self.y, self.size, self.roll = x, y, size, roll

    def __iter__(self) -> Iterator[float]:
        return iter((self.x, self.y, self.size, self.roll))

    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RotatedBox) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(self.x)

    def __reduce__(self) -> tuple[Any, ...]:
        return RotatedBox, tuple(self)

    def __repr__(self) -> str:
        return f"RotatedBox{tuple(self)}"

    def to_image_point(self, u: float, v: float) -> Point:
        """Return the image coordinates of the offset (`u`, `v`) from the centre, in units of `size`."""
        cos, sin = self.size * math.cos(self.roll), self.size * math.sin(self.roll)
        return self.x + u * cos - v * sin, self.y + u * sin + v * cos

    def scale_size(self, factor: float) -> "RotatedBox":
        return RotatedBox(self.x, self.y, self.size * factor, self.roll)


class Detection:
    """A detected face. It is immutable; `copy.replace` returns a changed copy.

    `yaw` is unitless, and about ±0.45 in profile. `aligned` is False if `landmarks` come from the template.
    """

    def __init__(
        self,
        rotated_box: RotatedBox,
        box: Box,
        landmarks: tuple[Point, ...],
        yaw: float = 0.0,
        score: float = 1.0,
        aligned: bool = True,
    ) -> None:
        self.rotated_box, self.box, self.landmarks = rotated_box, box, landmarks
        self.yaw, self.score, self.aligned = yaw, score, aligned

    def _get_fields(self) -> dict[str, Any]:
        names = "rotated_box", "box", "landmarks", "yaw", "score", "aligned"
        return {name: getattr(self, name) for name in names}

    def __replace__(self, **changes: Any) -> "Detection":
        return Detection(**self._get_fields() | changes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Detection) and self._get_fields() == other._get_fields()

    def __reduce__(self) -> tuple[Any, ...]:
        return Detection, tuple(self._get_fields().values())

    def __repr__(self) -> str:
        return f"Detection({self._get_fields()})"

    @staticmethod
    def from_box(box: Box) -> "Detection":
        """Return an upright detection that fills `box`, with the template's landmarks."""
        x, y, width, height = box
        rotated_box = RotatedBox(x + width / 2, y + height / 2, (width + height) / 2)
        return Detection(rotated_box, box, _transform_template(rotated_box), aligned=False)

    def move_to(self, x: float, y: float) -> "Detection":
        """Return a copy translated so that its centre is (`x`, `y`)."""
        old, width, height = self.rotated_box, self.box[2], self.box[3]
        box = round(x - float(width) / 2), round(y - float(height) / 2), width, height
        landmarks = tuple([(float(u) + x - old.x, float(v) + y - old.y) for u, v in self.landmarks])
        rotated_box = RotatedBox(x, y, old.size, old.roll)
        return Detection(rotated_box, box, landmarks, self.yaw, self.score, self.aligned)

    def align_to_eyes(self, left: Point, right: Point) -> "Detection":
        """Return a copy with the same `box`, and the template's eyes mapped to `left` and `right`."""
        dx, dy = right[0] - left[0], right[1] - left[1]
        eye_u, eye_v = LANDMARK_TEMPLATE[1]
        eye_box = RotatedBox(*right, math.hypot(dx, dy) / (2 * eye_u), math.atan2(dy, dx))
        rotated_box = RotatedBox(*eye_box.to_image_point(-eye_u, -eye_v), eye_box.size, eye_box.roll)
        return Detection(rotated_box, self.box, _transform_template(rotated_box), self.yaw, self.score)


def fit_rotated_box(points: Sequence[Point], template: Sequence[Point]) -> RotatedBox:
    """Return the least-squares similarity transform from `template` to `points`, as a box."""
    targets, sources = [complex(*point) for point in points], [complex(*point) for point in template]
    target_mean, source_mean = sum(targets) / len(targets), sum(sources) / len(sources)
    pairs = zip(targets, sources, strict=True)
    axis = sum([(target - target_mean) * (source - source_mean).conjugate() for target, source in pairs])
    axis /= sum([abs(source - source_mean) ** 2 for source in sources])
    centre = target_mean - axis * source_mean
    return RotatedBox(centre.real, centre.imag, *cmath.polar(axis))


def _transform_template(rotated_box: RotatedBox) -> tuple[Point, ...]:
    return tuple([rotated_box.to_image_point(u, v) for u, v in LANDMARK_TEMPLATE])
