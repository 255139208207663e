"""Scores the brow, mouth and long blink switches of the web UI's presets, each fitted to the person.

KDEF has no isolated brow raise or open mouth, so each is a composite of a person's neutral image and one half
of their surprise image. Closed eyes are the deepest blink of each clip of neutral speech. Those people's
brow and mouth switches are fitted to simulated muscles. All three switches listen to every press.
The presses show the same images as the fit, with other motion and noise.
"""

from collections import Counter
from contextlib import suppress
from itertools import islice

import cv2
import numpy as np

from emosense.appliance.config import Settings
from emosense.appliance.config.rules import Rule
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.pipeline.public_types import FaceRecord
from emosense.appliance.service.rules.fitting import fit_thresholds
from emosense.appliance.service.rules.trigger import Trigger
from emosense.common.errors import UsageError
from emosense.models.pretraining.datasets import Datasets
from emosense.models.pretraining.expression_synthesis import render_expression
from tests.support.synthetic_video import FPS, synthesize_clip
from tests.system.scores.attributes import CACHE_DIRECTORY, MEDIAPIPE_PYTHON
from tests.system.scores.gestures import analyze_labelled_videos, select_eye_frames
from tests.system.scores.run_analyze import read_posed_sequences

# As in appliance/web/page/rules.js.
PRESETS = {
    "brow": Rule(cue="brow_raise", above=0.1, hold=0.3, cooldown=0, unless=("mouth_open", "eyes_closed")),
    "mouth": Rule(cue="mouth_open", above=0.2, hold=0.3, cooldown=0),
    "long_blink": Rule(cue="eyes_closed", above=0.5, hold=0.7, cooldown=0),
}
SIMULATED_PRESSES = {
    "brow": {"inner brow raiser": 1.3, "outer brow raiser": 1.5},
    "mouth": {"jaw dropper": 1.4},
}
MESH_CROP_ZOOM = 1.3  # of the face's size
NEUTRAL_SECONDS, PRESS_SECONDS, RELEASE_SECONDS = 2, 1.2, 1
REPETITION_COUNT = 3
IMAGE_HEIGHT_PIXELS = 220


def compose_half_expressions(neutral, surprised):
    """Return `neutral` with the upper half of `surprised`, and with its lower half, by switch name."""
    landmarks, source_landmarks = (
        np.float32(FaceRecord.from_result(Pipeline(Settings()).process_frame(image, 0).faces[0]).landmarks)
        for image in (neutral, surprised)
    )
    transform, _ = cv2.estimateAffinePartial2D(source_landmarks[:2], landmarks[:2])
    aligned = cv2.warpAffine(surprised, transform, neutral.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    eye_y, nose_y = landmarks[:2, 1].mean(), landmarks[2, 1]
    lower_weight = np.interp(np.arange(len(neutral)), [(eye_y + nose_y) / 2, nose_y], [0, 1])[:, None]
    return {
        name: (aligned * weight + neutral * (1 - weight)).astype(np.uint8)
        for name, weight in (("brow", 1 - lower_weight), ("mouth", lower_weight))
    }


def iter_kdef_people(data_directory):
    for label, (neutral, posed) in read_posed_sequences(data_directory, "kdef"):
        if label == "surprise":
            yield neutral, compose_half_expressions(neutral, posed)


def simulate_presses(datasets, image):
    """Return `image` with each of SIMULATED_PRESSES by switch name, or {} if MediaPipe finds no face."""
    x, y, size, _ = Pipeline(Settings()).process_image(image).faces[0].detection.rotated_box
    side = round(MESH_CROP_ZOOM * size)
    labels = datasets.run_mediapipe(cv2.getRectSubPix(image, (side, side), (x, y))[None])
    mesh = (labels["mesh"][0].astype(float) - 0.5) * side + (x, y)
    return {
        name: render_expression(np.random.default_rng(0), image, mesh, size, intensities)
        for name, intensities in SIMULATED_PRESSES.items()
        if labels["found"][0]
    }


def iter_blinking_people(data_directory):
    datasets = Datasets(data_directory, CACHE_DIRECTORY, MEDIAPIPE_PYTHON)
    labels_by_path, frames_by_path = analyze_labelled_videos(data_directory)
    # In the other clips, the frame before a blink often has raised brows, which press that switch.
    for path in sorted(data_directory.glob("speech/neutral/*.mp4")):
        for opened, closed, _ in select_eye_frames({path: labels_by_path[path]}, frames_by_path):
            yield opened, simulate_presses(datasets, opened) | {"long_blink": closed}


def iter_press_results(neutral, posed, interval_seconds, seed):
    """Yield (repetition index, frame result). The index is -1 before the first press."""
    pipeline = Pipeline(Settings())
    pipeline.max_prediction_interval_seconds = interval_seconds
    segments = [
        (neutral, NEUTRAL_SECONDS),
        *[(posed, PRESS_SECONDS), (neutral, RELEASE_SECONDS)] * REPETITION_COUNT,
    ]
    frames = synthesize_clip(*segments, seed=seed, image_height=IMAGE_HEIGHT_PIXELS)
    frames_per_repetition = round((PRESS_SECONDS + RELEASE_SECONDS) * FPS)
    for index, frame in enumerate(frames):
        repetition_index = max((index - NEUTRAL_SECONDS * FPS) // frames_per_repetition, -1)
        yield repetition_index, pipeline.process_frame(frame, index / FPS)


def fit_switch(rule, neutral, posed, seed):
    """Return the fitted `rule`. Raises UsageError if it cannot be fitted."""
    recordings = [[] for _ in range(REPETITION_COUNT + 1)]
    for repetition_index, result in iter_press_results(neutral, posed, 0, seed):
        recordings[repetition_index + 1] += [face.get_cues_by_name() for face in result.faces[:1]]
    repetitions = [recording[: round(PRESS_SECONDS * FPS)] for recording in recordings[1:]]
    return fit_thresholds(rule, recordings[0], repetitions)


def list_fired_switches(rules, neutral, posed, seed):
    """Return, for each press of `posed`, the names of the `rules` that it fired."""
    triggers = {name: Trigger(rule) for name, rule in rules.items()}
    label_hold_seconds = Settings().tracking.hold
    interval_seconds = min(
        trigger.configure(trigger.zone, label_hold_seconds) for trigger in triggers.values()
    )
    fired_names = [[] for _ in range(REPETITION_COUNT)]
    for repetition_index, result in iter_press_results(neutral, posed, interval_seconds, seed):
        for name, trigger in triggers.items():
            if (event := trigger.process_frame(result)) and event.pressed:
                fired_names[max(repetition_index, 0)].append(name)
    return fired_names


def score_people(people, scored_names):
    """A switch that cannot be fitted keeps its preset, as in the web UI, and its presses still count."""
    counts = {}
    for index, (neutral, poses) in enumerate(people):
        rules = dict(PRESETS)
        for name, posed in poses.items():
            with suppress(UsageError):
                rules[name] = fit_switch(rules[name], neutral, posed, seed=2 * index)
        for name in scored_names:
            for fired_names in list_fired_switches(rules, neutral, poses[name], seed=2 * index + 1):
                counts.setdefault(name, Counter()).update(
                    presses=1,
                    fitted=int(rules[name] is not PRESETS[name]),
                    right=int(fired_names == [name]),
                    missed=int(name not in fired_names),
                    other_switch=int(bool(set(fired_names) - {name})),
                )
    return {
        name: {key: count / counter["presses"] for key, count in counter.items()}
        | {"presses": counter["presses"]}
        for name, counter in counts.items()
    }


def score_switches(data_directory):
    """`right` is the fraction of presses that fire their own switch once, and no other."""
    kdef_people = islice(iter_kdef_people(data_directory), 0, None, 2)
    blinking_people = iter_blinking_people(data_directory)
    return score_people(kdef_people, ["brow", "mouth"]) | score_people(blinking_people, ["long_blink"])
