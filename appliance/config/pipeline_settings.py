"""Settings of the pipeline and of retention: `[detector]`, `[model]`, `[tracking]` and `[history]`."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from emosense.appliance.config.form_metadata import make_form_metadata
from emosense.common.errors import UsageError

Fraction = Annotated[float, Meta(ge=0, le=1)]
TrackingSeconds = Annotated[float, Meta(ge=0, le=60)]
Zone = tuple[Fraction, Fraction, Fraction, Fraction]  # x, y, width and height, as fractions of the frame
# The distances at which a face 15 cm wide spans 40 of 640 pixels, for fields of view of 102 and 66 degrees.
DEFAULT_RANGE_DESCRIPTION = "within 0.9 m of a wide lens, or 1.8 m of a standard one"


class DetectorSettings(Struct, frozen=True, forbid_unknown_fields=True):
    method: Literal["default", "haar", "ratio-template"] = "default"
    landmarks: Literal["network", "cascade"] = "network"  # for methods that return only a bounding box
    cascade: str = ""  # the path of an OpenCV cascade XML file for `haar`; "": frontalface_alt
    min_face: Annotated[
        int,
        Meta(ge=20, le=10_000),
        make_form_metadata("Smallest face", "Pixels. Raise it to read only those who are near."),
    ] = 40
    max_face: Annotated[
        int, Meta(ge=0, le=100_000), make_form_metadata("Largest face", "Pixels; 0 for no limit.")
    ] = 0
    ignore: tuple[Zone, ...] = ()  # a face whose centre is inside one of these zones is not reported

    def __post_init__(self) -> None:
        if 0 < self.max_face < self.min_face:
            raise UsageError(
                f"detector.min_face = {self.min_face} exceeds detector.max_face = {self.max_face}, "
                "so no face could be found",
                setting_keys=["detector.min_face", "detector.max_face"],
            )

    @property
    def referenced_files(self) -> list[Path]:
        return [Path(self.cascade).expanduser()] if self.cascade else []


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    name: str = "default"  # the name of a bundled model, or the path of a model file


class TrackingSettings(Struct, frozen=True, forbid_unknown_fields=True):
    smoothing: Annotated[
        TrackingSeconds, make_form_metadata("Smoothing", "Seconds over which scores are averaged.")
    ] = 0.15
    # The label `happy` requires only a third of `hold`.
    hold: Annotated[
        TrackingSeconds,
        make_form_metadata("Hold", "Seconds until an expression counts. Raise it for fewer events."),
    ] = 0.5
    gap: Annotated[
        TrackingSeconds,
        make_form_metadata("Gap", "Seconds for which a face may go unseen before it has left."),
    ] = 1.5


class HistorySettings(Struct, frozen=True, forbid_unknown_fields=True):
    days: Annotated[
        int, Meta(ge=0, le=3660), make_form_metadata("Days of totals to keep", "0 keeps none.")
    ] = 0
