"""The recipe's CPU steps. Each is seeded and can run alone. `train_networks` follows `samples`."""

import sys
from pathlib import Path

import click
import numpy as np
import torch
from torch import nn

from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.classification.model_file import write_model_file
from emosense.models.detection.cascade import load_cascade, save_cascade
from emosense.models.detection.region_proposal import RegionProposer
from emosense.models.detection.two_stage_detector import NEAR_THRESHOLD_OFFSET
from emosense.models.detection.verifier import MAX_LOGIT, Verifier
from emosense.models.pretraining import train_backbone, train_frame_network
from emosense.models.pretraining.datasets import Datasets
from emosense.models.pretraining.detector_samples import DetectorSamples
from emosense.models.pretraining.export import export_network
from emosense.models.pretraining.face_samples import build_sample_file
from emosense.models.pretraining.networks import Architecture, build_network
from emosense.models.pretraining.sample_set import SampleSet, read_sample_file
from emosense.models.pretraining.train_appearance import fit_appearance_projection
from emosense.models.pretraining.train_cascade import train_cascade
from emosense.models.pretraining.train_head import CALIBRATION_SAMPLE_COUNT, build_model_file
from emosense.models.pretraining.train_networks import (
    BACKBONE_FILE,
    FRAME_NETWORK_FILE,
    SAMPLE_FILE,
    seed_generators,
)
from emosense.models.pretraining.train_verifier import train_verifier

STEPS = ("proposer", "verifier", "samples", "head", "frame", "appearance")
VERIFIER_STEP_COUNT = 30_000
PATH = click.Path(path_type=Path)


def _load_network(architecture: Architecture, path: Path) -> nn.Sequential:
    network = build_network(architecture)
    network.load_state_dict(torch.load(path))
    return network


def _export_frame_network(path: Path, samples: SampleSet) -> bytes:
    rng = seed_generators()
    indices = rng.choice(len(samples.canvases), CALIBRATION_SAMPLE_COUNT)
    subset = SampleSet(*(column[indices] for column in samples))
    frame_samples = train_frame_network.build_frame_samples(rng, subset, torch.device("cpu"))
    inputs, _ = train_frame_network.sample_batch(frame_samples, CALIBRATION_SAMPLE_COUNT)
    return export_network(_load_network(train_frame_network.ARCHITECTURE, path), inputs, MAX_LOGIT)


@click.command()
@click.argument("data_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("steps", type=click.Choice(STEPS), nargs=-1, required=True)
@click.option("--cache", "cache_directory", type=PATH, default="build/recipe")
@click.option(
    "--out", "output_directory", type=PATH, default=WEIGHTS_DIRECTORY, help="Default: the bundled weights."
)
@click.option("--mediapipe-python", type=PATH, default=sys.executable, help="A Python that has MediaPipe.")
def main(
    data_directory: Path,
    steps: tuple[str, ...],
    cache_directory: Path,
    output_directory: Path,
    mediapipe_python: Path,
) -> None:
    """Run STEPS on the data sets in DATA_DIRECTORY."""
    torch.set_num_threads(1)  # fixes the order of summation
    datasets = Datasets(data_directory, cache_directory, mediapipe_python)
    output_directory.mkdir(parents=True, exist_ok=True)

    def find_weights(name: str) -> Path:
        return output_directory / name if (output_directory / name).exists() else WEIGHTS_DIRECTORY / name

    if "proposer" in steps:
        rng = seed_generators()
        save_cascade(train_cascade(DetectorSamples(datasets, rng), rng), output_directory / "proposer.npz")
    cascade = load_cascade(find_weights("proposer.npz"))
    if "verifier" in steps:
        rng = seed_generators()
        tflite = train_verifier(DetectorSamples(datasets, rng), cascade, VERIFIER_STEP_COUNT, rng)
        (output_directory / "verifier.tflite").write_bytes(tflite)
    if "samples" in steps:
        proposer = RegionProposer(cascade, NEAR_THRESHOLD_OFFSET)
        verifier = Verifier(find_weights("verifier.tflite").read_bytes())
        build_sample_file(cache_directory / SAMPLE_FILE, datasets, proposer, verifier)
    if not {"head", "frame", "appearance"}.intersection(steps):
        return
    samples = read_sample_file(cache_directory / SAMPLE_FILE)
    if "head" in steps:
        backbone = _load_network(train_backbone.ARCHITECTURE, cache_directory / BACKBONE_FILE)
        write_model_file(
            build_model_file(backbone, samples, seed_generators()), output_directory / "default.npz"
        )
    if "frame" in steps:
        tflite = _export_frame_network(cache_directory / FRAME_NETWORK_FILE, samples)
        (output_directory / "frame.tflite").write_bytes(tflite)
    if "appearance" in steps:
        np.save(output_directory / "appearance.npy", fit_appearance_projection(samples, seed_generators()))


if __name__ == "__main__":
    main()
