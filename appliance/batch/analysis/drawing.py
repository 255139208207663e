"""Draws a face's box, eyes, label, gestures and details on BGR pixels."""

import cv2
from msgspec.structs import replace

from emosense.appliance.batch.datasets.items import Pixels
from emosense.appliance.pipeline.public_types import FaceRecord, FrameRecord
from emosense.models.classification.prediction import EVENT_GESTURES, Gesture

Colour = tuple[int, int, int]

CONFIDENT_BGR, UNSURE_BGR = (80, 210, 60), (170, 170, 170)
BLACK_BGR, WHITE_BGR = (0, 0, 0), (255, 255, 255)
FONT = cv2.FONT_HERSHEY_SIMPLEX
MIN_FONT_SCALE = 0.35
DETAIL_FONT_RATIO = 0.7  # of the label's font scale
DETAIL_BLOCK_LINES = 7  # the side of the square that is reserved for the details, in line heights
MIN_DRAWN_CUE = 0.2
GESTURE_DISPLAY_SECONDS = 1.0


class GestureRetainer:
    """Repeats each face's last gesture event for GESTURE_DISPLAY_SECONDS: one frame is too short to read."""

    def __init__(self) -> None:
        self._last_gestures: dict[int, tuple[list[Gesture], float]] = {}  # (gestures, timestamp) by face id

    def get_faces(self, frame: FrameRecord) -> list[FaceRecord]:
        """Return the faces of `frame`, the next one of a video, with the `gestures` to draw."""
        faces = []
        for face in frame.faces:
            if gestures := [gesture for gesture in face.gestures if gesture in EVENT_GESTURES]:
                self._last_gestures[face.id] = gestures, frame.seconds
            gestures, timestamp = self._last_gestures.get(face.id, ([], 0.0))
            is_recent = frame.seconds - timestamp < GESTURE_DISPLAY_SECONDS
            faces.append(replace(face, gestures=gestures if is_recent else []))
        return faces


def list_details(face: FaceRecord) -> list[str]:
    """Return the lines of text to draw next to the box. The transient ones are last."""
    details = []
    if face.valence is not None and face.arousal is not None:
        details += [f"valence {face.valence:+z.2f}", f"arousal {face.arousal:+z.2f}"]
    cues = {name: cue for name, cue in (face.cues or {}).items() if (cue or 0) >= MIN_DRAWN_CUE}
    if "eyes_closed" in cues:  # it implies the other two
        cues = {name: cue for name, cue in cues.items() if not name.endswith("_eye_closed")}
    details += [f"{name} {cue:.2f}" for name, cue in cues.items()]
    if face.speaking:
        details.append("speaking")
    return details


def draw_faces(pixels: Pixels, faces: list[FaceRecord]) -> None:
    for face in faces:
        _draw_details(pixels, face)
    for face in faces:  # last, so that a neighbour's details cannot cover a label
        _draw_box_and_label(pixels, face)


def _get_font_scale(face: FaceRecord) -> float:
    return max(face.box[2] / 260, MIN_FONT_SCALE)


def _draw_box_and_label(pixels: Pixels, face: FaceRecord) -> None:
    x, y, width, height = face.box
    colour, thickness = UNSURE_BGR if face.reason else CONFIDENT_BGR, max(width // 100, 1)
    cv2.rectangle(pixels, (x, y), (x + width, y + height), colour, thickness)
    for eye_x, eye_y in face.eyes:
        cv2.circle(pixels, (int(eye_x), int(eye_y)), thickness + 1, colour, cv2.FILLED, cv2.LINE_AA)
    label = f"{face.id} {face.emotion} " + (f"({face.reason})" if face.reason else f"{face.confidence:.0%}")
    font_scale = _get_font_scale(face)
    _draw_lines(pixels, [label], (x, y - _get_line_height(font_scale)), font_scale, BLACK_BGR, colour)
    _draw_lines(pixels, list(face.gestures), (x, y), font_scale, BLACK_BGR, WHITE_BGR)


def _draw_details(pixels: Pixels, face: FaceRecord) -> None:
    """Draw below the box, or beside it if the image ends there."""
    x, y, width, height = face.box
    details, font_scale = list_details(face), max(_get_font_scale(face) * DETAIL_FONT_RATIO, MIN_FONT_SCALE)
    # The position must not depend on the current text, or it would jump between frames.
    block_size, margin = DETAIL_BLOCK_LINES * _get_line_height(font_scale), max(width // 50, 2)
    if y + height + block_size <= pixels.shape[0]:
        origin = x, y + height + margin
    elif x + width + block_size <= pixels.shape[1] or x < block_size:
        origin = x + width + margin, y
    else:
        origin = x - block_size, y
    _draw_lines(pixels, details, origin, font_scale, WHITE_BGR, BLACK_BGR)


def _get_thickness(font_scale: float) -> int:
    return max(int(font_scale * 2), 1)


def _get_line_height(font_scale: float) -> int:
    (_, ascent), descent = cv2.getTextSize("Ag", FONT, font_scale, _get_thickness(font_scale))
    return ascent + descent + 2


def _draw_lines(
    pixels: Pixels,
    lines: list[str],
    origin: tuple[int, int],
    font_scale: float,
    foreground: Colour,
    background: Colour,
) -> None:
    """Draw `lines` downwards from the top left corner `origin`, shifted as needed to fit in `pixels`."""
    thickness, line_height = _get_thickness(font_scale), _get_line_height(font_scale)
    padding = line_height // 5
    top = max(min(origin[1], pixels.shape[0] - line_height * len(lines)), 0)
    for line in lines:
        width = cv2.getTextSize(line, FONT, font_scale, thickness)[0][0] + 2 * padding
        left, bottom = max(min(origin[0], pixels.shape[1] - width), 0), top + line_height
        cv2.rectangle(pixels, (left, top), (left + width, bottom), background, cv2.FILLED)
        baseline = (left + padding, bottom - line_height // 4)
        cv2.putText(pixels, line, baseline, FONT, font_scale, foreground, thickness, cv2.LINE_AA)
        top = bottom
