"""Metrics for eye closure and gestures. The reference blinks are model-labelled by MediaPipe."""

import json
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from emosense.media.video_reader import read_video
from emosense.models.classification.prediction import EVENT_GESTURES
from tests.support.synthetic_video import FPS, synthesize_clip
from tests.system.scores.attributes import (
    CACHE_DIRECTORY,
    MEDIAPIPE_PYTHON,
    analyze_padded_crops,
    load_held_out_fairface,
)
from tests.system.scores.conditions import BOWED_PITCH_DEGREES
from tests.system.scores.real_video import SEATED_HEAD_CLIP, WEBCAM_FPS, read_webcam_clips
from tests.system.scores.run_analyze import (
    analyze_clips,
    analyze_directory,
    resize_image,
    run_analyze,
)

MAX_BLINK_SECONDS = 0.5
HEAD_GESTURE_SECONDS = {"nod": (31.5, 38), "shake": (43.5, 50)}  # in SEATED_HEAD_CLIP
HEAD_CLIP_FPS = 12
WALKING_CLIP = "face-demographics-walking-and-pause.mp4"
SMALL_FACE_SCALES = {"speech": 0.6, "head": 0.4}  # to faces of about 55 and 45 pixels
OPEN_SECONDS = 2  # at the start of a composed clip


def load_blink_labels(data_directory):
    """Return MediaPipe's eyeBlink per frame for each video, by path."""
    paths = [*sorted(data_directory.glob("speech/*/*.mp4")), *sorted(data_directory.glob("portraits/*.mp4"))]
    paths.append(data_directory / "head_clips" / SEATED_HEAD_CLIP)
    cache_path = CACHE_DIRECTORY / "blinks.json"
    if not cache_path.exists():
        script, model = Path(__file__).with_name("label_blinks.py"), data_directory / "face_landmarker.task"
        cache_path.write_bytes(subprocess.check_output([MEDIAPIPE_PYTHON, "-I", script, model, *paths]))
    return dict(zip(paths, map(np.array, json.loads(cache_path.read_bytes())), strict=True))


def find_blinks(values, fps):
    """Return the first and last frame index of each run of `values` well above their median."""
    is_closed = values > max(0.5, np.median(values) + 0.3)
    runs = np.flatnonzero(np.diff(is_closed, prepend=0, append=0)).reshape(-1, 2)
    return [
        (start, end - 1)
        for start, end in runs
        if end - start <= MAX_BLINK_SECONDS * fps and start > 1 and end < len(values) - 2
    ]


def list_gestures(frames, names=EVENT_GESTURES):
    """Return (seconds, gesture) for those of `names` in the parsed `frames`."""
    return [
        (frame["seconds"], gesture)
        for frame in frames
        for face in frame["faces"]
        for gesture in face["gestures"]
        if gesture in names
    ]


def read_frames(path, scale=1.0):
    return [
        resize_image(pixels, *(round(side * scale) for side in pixels.shape[::-1]))
        for _, pixels in read_video(path)
    ]


def score_blinks(labels_by_path, frames_by_path):
    """Return the recall of the reference blinks, and the blinks reported per reference blink."""
    rates = {
        path: round((len(frames) - 1) / frames[-1]["seconds"]) for path, frames in frames_by_path.items()
    }

    def measure_recall(paths, analyses):
        hits, reported_count = [], 0
        for path, frames in zip(paths, analyses, strict=True):
            times, fps = [seconds for seconds, _ in list_gestures(frames, ["blink"])], rates[path]
            reported_count += len(times)
            for start, end in find_blinks(labels_by_path[path], fps):
                hits.append(any(start / fps - 0.2 < seconds < end / fps + 0.45 for seconds in times))
        return {"blinks": len(hits), "found": np.mean(hits), "reported_per_blink": reported_count / len(hits)}

    fast = [path for path, fps in rates.items() if fps == 2 * FPS]
    speech = [path for path in fast if path.parts[-3] == "speech"]
    small_clips = (read_frames(path, SMALL_FACE_SCALES["speech"])[::2] for path in speech)
    return {
        "own_rate": measure_recall(frames_by_path, frames_by_path.values()),
        "at_15_fps": measure_recall(fast, analyze_clips((read_frames(path)[::2] for path in fast), FPS)),
        "small_at_15_fps": measure_recall(speech, analyze_clips(small_clips, FPS)),
    }


def select_eye_frames(labels_by_path, frames_by_path):
    """Yield (open, closed, winking) for each person: their deepest blink, and an open frame just before it.

    The wink has the image's left eye of the closed frame, which is the person's right.
    """
    deepest = {}
    for path, values in labels_by_path.items():
        person = path.stem.split("-")[0]
        for start, end in find_blinks(values, 30):
            peak, earliest = start + values[start : end + 1].argmax(), max(start - 8, 0)
            indices = earliest + values[earliest:start].argmin(), peak
            if all(frames_by_path[path][index]["faces"] for index in indices):
                deepest[person] = max(
                    deepest.get(person, ()), (values[peak] - values[indices[0]], path, indices)
                )
    for _, path, indices in deepest.values():
        frames = read_frames(path)
        opened, closed = (frames[index] for index in indices)
        faces = [frames_by_path[path][index]["faces"][0] for index in indices]
        (x, y), (closed_x, closed_y) = (face["eyes"][0] for face in faces)
        rows, columns = np.indices(opened.shape)
        weight = (3 - 3 * np.hypot(columns - x, rows - y) / (0.2 * faces[0]["box"][2])).clip(0, 1)
        aligned = np.roll(closed, (round(y - closed_y), round(x - closed_x)), (0, 1))
        yield opened, closed, (opened + (aligned.astype(float) - opened) * weight).astype(np.uint8)


def score_held_closures(labels_by_path, frames_by_path):
    people = list(select_eye_frames(labels_by_path, frames_by_path))

    def analyze_holds(image_index, hold_seconds):
        segments = [
            ((images[0], OPEN_SECONDS), (images[image_index], hold_seconds), (images[0], 0.6))
            for images in people
        ]
        return analyze_clips((synthesize_clip(*each, image_height=240) for each in segments), FPS)

    def get_last_closure(frames):
        return next(
            (face["cues"]["eyes_closed"] or 0 for face in frames[(OPEN_SECONDS + 15) * FPS - 1]["faces"]), 0
        )

    long_blinks, winks = ([list_gestures(frames) for frames in analyze_holds(index, 1)] for index in (1, 2))
    return {
        "people": len(people),
        "closed_after_15_seconds": np.mean(
            [get_last_closure(frames) > 0.5 for frames in analyze_holds(1, 15)]
        ),
        "long_blink": np.mean([[name for _, name in each] == ["long_blink"] for each in long_blinks]),
        "long_blink_longest_delay": max(
            seconds - OPEN_SECONDS - 0.7 for each in long_blinks for seconds, _ in each
        ),
        "wink": np.mean([[name for _, name in each] == ["wink_right"] for each in winks]),
    }


def score_false_closures(data_directory):
    """Return how often a smile or a bowed head has `eyes_closed` over 0.5. Some of the latter are closed."""
    crops, angles, _ = load_held_out_fairface(data_directory)
    smiles = run_analyze(data_directory / "kdef/happy", data_directory / "london/happy")
    sets = {
        "smiles": [line["faces"] for line in smiles],
        "bowed_heads": analyze_padded_crops(crops[angles[:, 1] <= BOWED_PITCH_DEGREES]),
    }
    return {
        name: np.mean([(faces[0]["cues"]["eyes_closed"] or 0) > 0.5 for faces in each if faces])
        for name, each in sets.items()
    }


def count_head_gestures(frames):
    """Return the counts of each expected gesture in its period, of others there, and of any elsewhere."""
    gestures, counts = list_gestures(frames), {"confused": 0}
    for expected, (start, end) in HEAD_GESTURE_SECONDS.items():
        names = [name for seconds, name in gestures if start <= seconds <= end]
        counts[expected] = names.count(expected)
        counts["confused"] += len(names) - names.count(expected)
    return counts | {"elsewhere": len(gestures) - sum(counts.values())}


def measure_gesture_rate(analyses):
    return (
        sum(len(list_gestures(frames)) for frames in analyses)
        * 60
        / sum(frames[-1]["seconds"] for frames in analyses)
    )


@cache
def analyze_labelled_videos(data_directory):
    """Return the result of `load_blink_labels`, and the parsed frames of those videos by path."""
    labels_by_path = load_blink_labels(data_directory)
    frames_by_path = analyze_directory(data_directory / "head_clips" / SEATED_HEAD_CLIP)
    for name in ("speech", "portraits"):
        frames_by_path |= analyze_directory(data_directory / name)
    return labels_by_path, frames_by_path


def score_gestures(data_directory):
    labels_by_path, frames_by_path = analyze_labelled_videos(data_directory)
    speech = [frames for path, frames in frames_by_path.items() if path.parts[-3] == "speech"]
    head_path = data_directory / "head_clips" / SEATED_HEAD_CLIP
    (small_head_clip,) = analyze_clips([read_frames(head_path, SMALL_FACE_SCALES["head"])], HEAD_CLIP_FPS)
    return {
        "blinks": score_blinks(labels_by_path, frames_by_path),
        "held": score_held_closures(labels_by_path, frames_by_path),
        "false_closures": score_false_closures(data_directory),
        "head": count_head_gestures(frames_by_path[head_path]),
        "small_head": count_head_gestures(small_head_clip),
        "gestures_a_minute": {
            "speech": measure_gesture_rate(speech),
            "walking": measure_gesture_rate([run_analyze(data_directory / "head_clips" / WALKING_CLIP)]),
            "webcam": measure_gesture_rate(analyze_clips(read_webcam_clips(data_directory), WEBCAM_FPS)),
        },
    }
