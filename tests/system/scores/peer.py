"""EmotiEffLib's mean recall on the same images, aligned by the bundled verifier. It needs PyTorch."""

import numpy as np

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.labels import LABELS
from emosense.models.detection.verifier import Verifier
from emosense.models.pretraining.sample_set import warp_to_canvas
from tests.system.scores.images import read_expression_datasets

MAX_IMAGES_PER_LABEL = 100  # the peer takes about 20 ms an image


def score_peer(data_directory):
    """Score the teacher on at most MAX_IMAGES_PER_LABEL evenly spaced images."""
    import torch

    from emosense.models.pretraining.expression_teacher import ExpressionTeacher

    teacher, verifier = (
        ExpressionTeacher(data_directory),
        Verifier.from_bundled_weights(),
    )

    def measure_recall(images, label):
        images = images[:: -(-len(images) // MAX_IMAGES_PER_LABEL)]
        canvases = [
            warp_to_canvas(image, *verifier.align_crop(ImagePyramid(image)).rotated_box) for image in images
        ]
        logits = teacher.label_canvases(torch.tensor(np.array(canvases)))[:, : LABELS.index("contempt")]
        return (logits.argmax(1) == LABELS.index(label)).float().mean().item()

    scores = {}
    for name, (images, labels) in read_expression_datasets(data_directory).items():
        recall = {
            label: measure_recall(
                [image for image, each in zip(images, labels, strict=True) if each == label], label
            )
            for label in LABELS[:-1]
            if label in labels
        }
        scores[name] = {"mean_recall_of_seven": np.mean(list(recall.values())), "anger": recall["anger"]}
    return scores
