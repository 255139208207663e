"""Scores the bundled pipeline through the command line, and compares the result with the committed scores.

    make scores DATA=DIRECTORY [ARGS=--write]

docs/model-card.md gives the directory's layout and defines each metric.
"""

import hashlib
import json
from pathlib import Path

import click
import numpy as np

from emosense.models import WEIGHTS_DIRECTORY
from tests.system.scores import attributes, conditions, gestures, images, peer, real_video, switches, video

SCORES_PATH = WEIGHTS_DIRECTORY / "scores.json"
SCORED_FILES = ("proposer.npz", "verifier.tflite", "default.npz", "frame.tflite", "appearance.npy")
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.01, 0.005
# The section names, and the keys that each function returns, are stored in scores.json.
SECTIONS = {
    "expressions": images.score_expressions,
    "emotiefflib": peer.score_peer,
    "bioid": images.score_bioid,
    "false_faces": images.score_false_positives,
    "fairface": images.score_fairface,
    "mosaics": images.score_mosaics,
    "cues": attributes.score_cues,
    "pose": attributes.score_head_pose,
    "no_expression": attributes.score_non_expressions,
    "posed_clips": video.score_synthetic_clips,
    "cuts": video.score_identity_switches,
    "speech": real_video.score_speech,
    "seated": real_video.score_seated_people,
    "conditions": conditions.score_conditions,
    "gestures": gestures.score_gestures,
    "brow_switch": video.score_brow_switch,
    "switches": switches.score_switches,
    "delays": video.score_event_latency,
}


def compute_checksums():
    return {
        name: hashlib.sha256((WEIGHTS_DIRECTORY / name).read_bytes()).hexdigest()[:16]
        for name in SCORED_FILES
    }


def flatten_scores(scores, prefix=""):
    """Return nested `scores` with dotted keys, and with floats rounded to 4 decimals."""
    if not isinstance(scores, dict):
        return {prefix.lstrip("."): scores if isinstance(scores, str | int) else round(float(scores), 4)}
    return {
        key: value
        for name, nested in scores.items()
        for key, value in flatten_scores(nested, f"{prefix}.{name}").items()
    }


@click.command()
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.argument("sections", type=click.Choice(list(SECTIONS)), nargs=-1)
@click.option("--write", is_flag=True, help="Replace the committed scores.")
def main(data_directory, sections, write):
    if write and sections:
        raise click.UsageError(f"--write requires all sections, got only {', '.join(sections)}")
    scores = flatten_scores(
        {"weights": compute_checksums()}
        | {name: score(data_directory) for name, score in SECTIONS.items() if name in (sections or SECTIONS)}
    )
    committed = json.loads(SCORES_PATH.read_text()) if SCORES_PATH.exists() else {}
    changed_keys = [
        key
        for key, value in scores.items()
        if not isinstance(value, str)
        and not np.isclose(value, committed.get(key, np.nan), RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)
    ]
    for key, value in scores.items():
        suffix = f" (committed: {committed[key]})" if key in changed_keys and key in committed else ""
        click.echo(f"{key}: {value}{suffix}")
    if write:
        SCORES_PATH.write_text(json.dumps(scores, indent=1) + "\n")
    elif changed_keys:
        raise click.ClickException(f"{len(changed_keys)} metrics differ from {SCORES_PATH.name}")


if __name__ == "__main__":
    main()
