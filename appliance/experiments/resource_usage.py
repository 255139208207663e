"""A model's CPU time per frame and its file size. Unlike wall time, CPU time barely depends on the load."""

from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from emosense.appliance.experiments.datasets import StudyDatasets
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.media.video_reader import read_video
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.model_file import write_model_file

RESOURCE_HEADINGS = ["ms a frame", "Size, KiB"]
MAX_FRAME_COUNT = 200


def measure_resource_usage(model: ExpressionModel, datasets: StudyDatasets) -> list[str]:
    """Return the cells for RESOURCE_HEADINGS.

    The time is for the whole pipeline on the first webcam clip, whose frames are processed as independent
    images unless `model` is temporal.
    """
    frames = list(islice(read_video(datasets.clip_paths[0]), MAX_FRAME_COUNT))
    pipeline = Pipeline(datasets.settings, model)
    start_time = process_time()
    for timestamp, pixels in frames:
        if model.requirements.is_temporal:
            pipeline.process_frame(pixels, timestamp)
        else:
            pipeline.process_image(pixels)
    ms_per_frame = 1000 * (process_time() - start_time) / len(frames)
    with TemporaryDirectory() as directory:
        write_model_file(model.file, path := Path(directory, "model.npz"))
        return [f"{ms_per_frame:.2f}", f"{path.stat().st_size / 1024:,.0f}"]
