"""Event and latency metrics on clips synthesised from posed images."""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

from emosense.appliance.config.loader import load_config
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.service.rules.trigger import Trigger
from emosense.models.pretraining.datasets import read_grey_image
from tests.support.synthetic_video import FPS, synthesize_clip
from tests.system.scores.real_video import WEBCAM_FPS, read_webcam_clips
from tests.system.scores.run_analyze import analyze_clips, read_posed_sequences, resize_image

NEUTRAL_SECONDS, EXPRESSION_SECONDS = 3, 2  # the two segments of a synthetic clip
BROW_RAISE_SECONDS = 0.3
POSED_IMAGE_HEIGHTS = {"kdef": 130, "tfeid/high": 200, "tfeid/slight": 200, "ckplus_sequences": 240}
BROW_SWITCH_CONFIG = Path(__file__).parents[3] / "docs/recipes/brow-switch.toml"


def score_synthetic_clips(data_directory):
    """Score the first event after the expression's onset. An earlier non-`neutral` event is an error too."""
    scores, onset_frame = {}, NEUTRAL_SECONDS * FPS
    for name, image_height in POSED_IMAGE_HEIGHTS.items():
        sequences, outcomes_by_label = list(read_posed_sequences(data_directory, name)), defaultdict(list)
        clips = (
            synthesize_clip(
                (neutral, NEUTRAL_SECONDS),
                *((image, 1 / FPS) for image in onset),
                (peak, EXPRESSION_SECONDS),
                seed=index,
                image_height=image_height,
            )
            for index, (_, (neutral, *onset, peak)) in enumerate(sequences)
        )
        for (label, _), events in zip(sequences, analyze_clips(clips, FPS, "--events"), strict=True):
            scored = [e for e in events if e["frame"] >= onset_frame or e["emotion"] != "neutral"]
            is_correct = bool(scored) and scored[0]["emotion"] == label and scored[0]["frame"] >= onset_frame
            outcomes_by_label[label].append("correct" if is_correct else "incorrect" if scored else "none")
        all_outcomes = [outcome for outcomes in outcomes_by_label.values() for outcome in outcomes]
        scores[name] = {
            "clips": len(all_outcomes),
            "right": all_outcomes.count("correct") / len(all_outcomes),
            "wrong": all_outcomes.count("incorrect") / len(all_outcomes),
            "right_by_label": {
                label: outcomes.count("correct") / len(outcomes)
                for label, outcomes in outcomes_by_label.items()
            },
        }
    return scores


def score_identity_switches(data_directory):
    """Return how often a cut between two neutral KDEF faces at the same position starts a new track."""
    faces = [read_grey_image(path) for path in sorted((data_directory / "kdef/neutral").iterdir())]
    clips = (
        synthesize_clip((first, 2), (second, 1), seed=index)
        for index, (first, second) in enumerate(pairwise(faces))
    )
    events_by_clip = analyze_clips(clips, FPS, "--events")
    return {"new_face": np.mean([any(event["face"] == 2 for event in events) for events in events_by_clip])}


def run_brow_switch(frames, fps):
    """Return (timestamp, is_pressed) for each transition of the trigger, configured as in the daemon."""
    settings = load_config(BROW_SWITCH_CONFIG).settings
    pipeline, trigger = Pipeline(settings), Trigger(settings.actions[0])
    pipeline.max_prediction_interval_seconds = trigger.configure(trigger.zone, settings.tracking.hold)
    events = (
        trigger.process_frame(pipeline.process_frame(frame, index / fps))
        for index, frame in enumerate(frames)
    )
    return [(index / fps, event.pressed) for index, event in enumerate(events) if event]


def score_brow_switch(data_directory):
    """Return the latency on KDEF brow raises, and the rate of presses on the webcam clips (all false)."""
    pairs = [pair for label, pair in read_posed_sequences(data_directory, "kdef") if label == "surprise"]
    # The brows move between two frames: on average, half a frame before the first that shows it.
    onsets = np.array([NEUTRAL_SECONDS, NEUTRAL_SECONDS + round(BROW_RAISE_SECONDS * FPS) / FPS]) - 0.5 / FPS
    latencies = []
    for index, (neutral, raised) in enumerate(pairs):
        segments = (neutral, NEUTRAL_SECONDS), (raised, BROW_RAISE_SECONDS), (neutral, 1)
        transitions = run_brow_switch(synthesize_clip(*segments, seed=index), FPS)
        timestamps = np.array([timestamp for timestamp, _ in transitions])
        states = [is_pressed for _, is_pressed in transitions]
        is_single_press = states == [True, False] and timestamps[0] >= NEUTRAL_SECONDS
        latencies.append(max(timestamps - onsets) if is_single_press else np.inf)
    clips = read_webcam_clips(data_directory)
    press_count = sum(is_pressed for clip in clips for _, is_pressed in run_brow_switch(clip, WEBCAM_FPS))
    return {
        "within_a_quarter_second": np.mean(np.array(latencies) <= 0.25),
        "median_delay": np.median(latencies),
        "false_presses_a_minute": press_count / (sum(map(len, clips)) / WEBCAM_FPS / 60),
    }


def score_event_latency(data_directory):
    """Return the seconds to the first event at `FPS`, after a neutral face smiles or after a face appears."""
    rng, latencies_by_case, trials = np.random.default_rng(0), defaultdict(list), []
    background_paths = sorted((data_directory / "rooms").glob("*.jpg"))
    noise = rng.normal(0, 2, (480, 640))

    def render_frame(background, face, size):
        frame = background.astype(float)
        if face is not None:
            frame[100 : 100 + size, 200 : 200 + size] = resize_image(face, size, size)
        return (frame + np.roll(noise, rng.integers(480), 0)).clip(0, 255).astype(np.uint8)

    for index, path in enumerate(sorted((data_directory / "kdef/neutral").iterdir())[::4]):
        neutral, smiling = (
            read_grey_image(path),
            read_grey_image(data_directory / "kdef/happy" / path.name.replace("NES", "HAS")),
        )
        background, onset = (
            resize_image(read_grey_image(background_paths[index * 20]), 640, 480),
            15 + index % 7,
        )
        for case, size, before, after in (
            ("smile", 160, neutral, smiling),
            ("near_face", 160, None, neutral),
            ("small_face", 45, None, neutral),
        ):
            frames = [render_frame(background, face, size) for face in [before] * onset + [after] * 25]
            trials.append((case, onset, frames))
    cases, onsets, clips = zip(*trials, strict=True)
    for case, onset, events in zip(cases, onsets, analyze_clips(clips, FPS, "--events"), strict=True):
        event_frames = [
            event["frame"]
            for event in events
            if event["frame"] >= onset and (case != "smile" or event["emotion"] == "happy")
        ]
        latencies_by_case[case].append((event_frames[0] - onset + 0.5) / FPS if event_frames else np.inf)
    return {
        f"{case}_to_event": {"median": np.median(latencies), "longest": max(latencies)}
        for case, latencies in latencies_by_case.items()
    }
