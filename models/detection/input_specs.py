"""The patches that the networks take, and the frame network's outputs. It does not import LiteRT."""

from typing import NamedTuple


class InputSpec(NamedTuple):
    """The geometry of a square input patch."""

    side: int  # in pixels
    zoom: float  # the side of the crop, relative to the face size
    margin: int  # border pixels that are excluded from the brightness normalization


EXPRESSION_INPUT_SPEC = InputSpec(side=48, zoom=0.95, margin=6)
THUMBNAIL_SPEC = InputSpec(side=20, zoom=1.1, margin=0)
# The frame network takes four patches, stacked vertically: the image's left eye, its right eye, the mouth and
# the thumbnail.
EYE_SPEC = InputSpec(side=20, zoom=0.34, margin=2)
MOUTH_SPEC = InputSpec(side=20, zoom=0.5, margin=2)
FRAME_INPUT_SHAPE = 4 * THUMBNAIL_SPEC.side, THUMBNAIL_SPEC.side
# Its outputs, each with the value of one unit: the logit that each eye is closed; the gaps between each eye's
# lids and between the lips, in face sizes; and the head's yaw and pitch in degrees.
FRAME_OUTPUT_UNITS = (1.0, 1.0, 0.015, 0.015, 0.025, 8.0, 6.0)
