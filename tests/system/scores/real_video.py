"""Metrics on real video: people who speak, and people who sit at a webcam or move their head."""

from itertools import pairwise

import numpy as np

from emosense.media.video_reader import read_video
from tests.system.scores.run_analyze import analyze_clips, analyze_directory, resize_image, run_analyze

WEBCAM_FPS = 20
WEBCAM_WIDTHS_PIXELS = 240, 320, 480, 640  # every second width is mirrored
NEGATIVE_LABELS = ("sad", "anger", "disgust", "fear")
NON_EXPRESSIONS = ("neutral", "unsure", "absent")
RAPID_EVENT_SECONDS = 0.45
SEATED_HEAD_CLIP = "head-pose-face-detection-male.mp4"


def list_expression_events(events):
    return [event["emotion"] for event in events if event["emotion"] not in NON_EXPRESSIONS]


def count_rapid_events(events_by_clip):
    """Return how many events follow the same face's previous one within RAPID_EVENT_SECONDS."""
    return sum(
        second["face"] == first["face"] and second["seconds"] - first["seconds"] < RAPID_EVENT_SECONDS
        for events in events_by_clip
        for first, second in pairwise(events)
    )


def get_first_faces(frames):
    return [face for frame in frames for face in frame["faces"][:1]]


def score_speech(data_directory):
    """Score each clip's first expression event. In a `neutral` clip, any is an error."""
    frames_by_path = analyze_directory(data_directory / "speech")
    events_by_path = dict.fromkeys(frames_by_path, ()) | analyze_directory(
        data_directory / "speech", "--events"
    )
    outcomes = [
        (path.parent.name, list_expression_events(events)[:1]) for path, events in events_by_path.items()
    ]
    acted = [(label, first) for label, first in outcomes if label != "neutral"]
    silent_frames = analyze_directory(data_directory / "head_clips").values()
    return {
        "neutral_clips_with_an_expression": np.mean(
            [bool(first) for label, first in outcomes if label == "neutral"]
        ),
        "acted_right": np.mean([first == [label] for label, first in acted]),
        "acted_wrong": np.mean([first not in ([], [label]) for label, first in acted]),
        "rapid_events": count_rapid_events(events_by_path.values()),
        "clips_with_speaking": np.mean(
            [any(face["speaking"] for face in get_first_faces(frames)) for frames in frames_by_path.values()]
        ),
        "silent_frames_with_speaking": np.mean(
            [face["speaking"] for frames in silent_frames for face in get_first_faces(frames)]
        ),
    }


def read_webcam_clips(data_directory, width=320):
    paths = sorted((data_directory / "clips").glob("*.avi"))
    return [[resize_image(pixels, width, width * 3 // 4) for _, pixels in read_video(path)] for path in paths]


def score_seated_people(data_directory):
    """Score the webcam clips at each of WEBCAM_WIDTHS_PIXELS, and the head-movement clip.

    Nobody in them shows a negative expression, and each has one person.
    """
    head_path = data_directory / "head_clips" / SEATED_HEAD_CLIP
    frames_by_clip, events_by_clip = [run_analyze(head_path)], [run_analyze(head_path, "--events")]
    for index, width in enumerate(WEBCAM_WIDTHS_PIXELS):
        clips = [
            [frame[:, :: (-1) ** index] for frame in clip]
            for clip in read_webcam_clips(data_directory, width)
        ]
        frames_by_clip += analyze_clips(clips, WEBCAM_FPS)
        events_by_clip += analyze_clips(clips, WEBCAM_FPS, "--events")
    minutes = sum(frames[-1]["seconds"] for frames in frames_by_clip) / 60
    faces = [face for frames in frames_by_clip for face in get_first_faces(frames)]
    labelled = [face for face in faces if face["emotion"] != "unsure"]
    labels = [event["emotion"] for events in events_by_clip for event in events]
    return {
        "minutes": minutes,
        "negative_events_a_minute": sum(label in NEGATIVE_LABELS for label in labels) / minutes,
        "surprise_events_a_minute": labels.count("surprise") / minutes,
        "rapid_events": count_rapid_events(events_by_clip),
        "tracks_per_person": np.mean(
            [len({face["id"] for frame in frames for face in frame["faces"]}) for frames in frames_by_clip]
        ),
        "frames_with_a_face": len(faces) / sum(map(len, frames_by_clip)),
        "faces_with_a_label": len(labelled) / len(faces),
        "labels_under_a_quarter": np.mean([face["confidence"] < 0.25 for face in labelled]),
        "labels_not_on_top": np.mean(
            [face["confidence"] < max(face["scores"].values()) for face in labelled]
        ),
    }
