"""Trains the backbone and the frame network from the sample file, on a GPU if there is one.

It imports neither LiteRT nor the compiled kernels, so it also runs on a host that has only PyTorch, OpenCV
and ONNX Runtime.
"""

from pathlib import Path

import click
import numpy as np
import torch

from emosense.models.pretraining.distillation_set import build_distillation_set
from emosense.models.pretraining.expression_teacher import ExpressionTeacher
from emosense.models.pretraining.sample_set import read_sample_file
from emosense.models.pretraining.train_backbone import train_backbone
from emosense.models.pretraining.train_frame_network import build_frame_samples, train_frame_network

SEED = 1
BACKBONE_STEP_COUNT, BACKBONE_BATCH_SIZE = 8_000, 256
FRAME_STEP_COUNT, FRAME_BATCH_SIZE = 10_000, 192
SAMPLE_FILE, BACKBONE_FILE, FRAME_NETWORK_FILE = "samples.npz", "backbone.pt", "frame_network.pt"
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


def seed_generators() -> np.random.Generator:
    torch.manual_seed(SEED)
    return np.random.default_rng(SEED)


@click.command()
@click.argument("teacher_directory", type=DIRECTORY)
@click.argument("cache_directory", type=DIRECTORY)
@click.option("--only", type=click.Choice(["backbone", "frame"]), help="Train one of the two networks.")
@click.option("--steps", "step_count", type=click.IntRange(1), help="Train for this many steps.")
@click.option("--batch-size", type=click.IntRange(128), help="Use this many samples a step.")
def main(
    teacher_directory: Path,
    cache_directory: Path,
    only: str | None,
    step_count: int | None,
    batch_size: int | None,
) -> None:
    """Read the samples in CACHE_DIRECTORY, and write the trained float networks there."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    samples = read_sample_file(cache_directory / SAMPLE_FILE)
    if only != "frame":
        teacher, path = ExpressionTeacher(teacher_directory), cache_directory / BACKBONE_FILE
        dataset = build_distillation_set(seed_generators(), samples, teacher, device)
        steps = step_count or BACKBONE_STEP_COUNT
        network = train_backbone(
            dataset, samples, steps, batch_size or BACKBONE_BATCH_SIZE, path.with_suffix(".checkpoint")
        )
        torch.save(network.cpu().state_dict(), path)
    if only != "backbone":
        frame_samples, path = (
            build_frame_samples(seed_generators(), samples, device),
            cache_directory / FRAME_NETWORK_FILE,
        )
        steps = step_count or FRAME_STEP_COUNT
        network = train_frame_network(
            frame_samples, steps, batch_size or FRAME_BATCH_SIZE, path.with_suffix(".checkpoint")
        )
        torch.save(network.cpu().state_dict(), path)


if __name__ == "__main__":
    main()
