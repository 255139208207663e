"""Limits on a video frame's size and shape, for every decoder."""

MAX_FRAME_PIXELS = 40_000_000  # an 8K frame has 35 million
MAX_PIXEL_ASPECT_RATIO = 4  # a ratio beyond this or its reciprocal indicates a corrupt header


def compute_display_width(width: int, pixel_aspect_ratio: float) -> int:
    """Return `width` with square pixels. An implausible `pixel_aspect_ratio` is ignored."""
    is_plausible = 1 / MAX_PIXEL_ASPECT_RATIO <= pixel_aspect_ratio <= MAX_PIXEL_ASPECT_RATIO
    return round(width * pixel_aspect_ratio) if is_plausible else width
