"""Trains `fisher-hierarchy`. Each node takes the label and crop size with the best held-out F1 score."""

import numpy as np

from emosense.models.classification import optimization
from emosense.models.classification.model_file import Array, prefix_arrays
from emosense.models.training.fisherface import PcaSubspace
from emosense.models.training.options import HierarchyOptions
from emosense.models.training.training_set import ModelParameters, TrainingSet

CROP_SIZES_PIXELS = (13, 18, 25, 36, 50)


def fit_parameters(data: TrainingSet, options: HierarchyOptions) -> ModelParameters:
    subspaces = [PcaSubspace(data.augment_with_mirrors(), size, options) for size in CROP_SIZES_PIXELS]
    remaining, sizes = list(range(len(data.labels))), []
    thresholds = np.zeros(len(data.labels), np.float32)
    order: list[int] = []
    arrays: dict[str, Array] = {}
    while len(remaining) > 1:
        f1_scores = np.array([_compute_f1_scores(subspace, remaining) for subspace in subspaces])
        size_index, remaining_index = np.unravel_index(f1_scores.argmax(), f1_scores.shape)
        remaining.insert(0, remaining.pop(remaining_index))
        node = subspaces[size_index].fit_head_arrays(remaining)
        if not order:
            thresholds[remaining] = node["thresholds"]  # only the first node is trained on every label
        arrays |= prefix_arrays(f"node{len(order)}", node)
        order.append(remaining.pop(0))
        sizes.append(CROP_SIZES_PIXELS[size_index])
    meta = {
        "order": [data.labels[index] for index in order + remaining],
        "sizes": sizes,
        "classifier": options.classifier,
    }
    return meta, arrays | {"thresholds": thresholds}


def _compute_f1_scores(subspace: PcaSubspace, label_indices: list[int]) -> Array:
    """Return each label's F1 score for a nearest-mean classifier, which ranks like an SVM but is faster."""
    features, distribution, group_ids = subspace.select_labels(label_indices)
    y_true = distribution.argmax(1)

    def predict_fold(train_indices: Array, test_indices: Array) -> Array:
        axes, means = subspace.compute_fisher_axes(features[train_indices], distribution[train_indices])
        return np.asarray(features[test_indices] @ axes @ means.T - (means**2).sum(1) / 2)

    indices, margins = optimization.cross_validate_margins(
        predict_fold, y_true, group_ids, subspace.data.create_rng()
    )
    one_hot = np.eye(len(label_indices))
    confusion = (
        optimization.compute_balanced_weights(one_hot[y_true[indices]], 1).T @ one_hot[margins.argmax(1)]
    )
    return np.asarray(2 * confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) + 1e-9))
