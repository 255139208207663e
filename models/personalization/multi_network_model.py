"""Applies calibrations that were recorded with different networks.

Features of one network mean nothing to another, and no image is stored from which to recompute them. So the
configured model classifies every face, and each older network runs too, with its own calibrations. Its scores
replace the configured model's for a face that is near its calibration samples. Attributes always come from
the configured model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import BaseModel, ExpressionModel, TrackState
from emosense.models.classification.model_file import Array, ModelFile, check_labels, prefix_arrays
from emosense.models.classification.optimization import DISABLED_THRESHOLD
from emosense.models.classification.prediction import Prediction
from emosense.models.detection.geometry import Detection
from emosense.models.personalization.personalized_model import PersonalizedModel, pad_baseline_terms

# An older network's weight falls from 1 to 0 between these distances to its nearest calibration sample.
FULL_WEIGHT_DISTANCE, ZERO_WEIGHT_DISTANCE = 0.5, 0.8
NEWER_NETWORK_MARGIN = 0.1  # an older network's sample must be this much nearer to override a newer one's

NETWORKS_KEY = "networks"  # header: the method, labels and header of each member


class _Candidate(NamedTuple):
    """One older network's result for a face."""

    scores: Array  # in the order of the combined labels
    weight: float  # from 0 to 1
    adapter_weight: float


class MultiNetworkModel(BaseModel):
    """Its labels are those of `primary`, followed by the other labels of `older_models`."""

    def __init__(self, primary: ExpressionModel, older_models: Sequence[ExpressionModel]) -> None:
        """`older_models` is newest first. Raises ValueError unless each is a PersonalizedModel."""
        self._primary, self.requirements = primary, primary.requirements
        self._older_models = [model for model in older_models if isinstance(model, PersonalizedModel)]
        if len(self._older_models) != len(older_models):
            raise ValueError("each older network must have calibrations")
        super().__init__(_merge_files([model.file for model in (primary, *older_models)]))
        thresholds = dict(zip(primary.labels, primary.thresholds, strict=True))
        for model in self._older_models:
            for label, threshold in zip(model.labels, model.thresholds, strict=True):
                if thresholds.get(label, DISABLED_THRESHOLD) >= DISABLED_THRESHOLD:
                    thresholds[label] = threshold
        self.thresholds = tuple(thresholds[label] for label in self.labels)
        self._label_indices = [list(map(self.labels.index, model.labels)) for model in self._older_models]

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        return self.predict(image, face, timestamp, track_state).scores

    def predict(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> Prediction:
        if isinstance(self._primary, PersonalizedModel):
            prediction, features = self._primary.predict_with_features(image, face)
            distance = self._primary.compute_sample_distance(features)
        else:
            prediction, distance = self._primary.predict(image, face, timestamp, track_state), np.inf
        scores, adapter_weight = np.zeros(len(self.labels)), prediction.adapter_weight
        scores[: len(prediction.scores)] = prediction.scores
        if older := self._select_older_network(image, face, distance):
            scores += older.weight * (older.scores - scores)
            adapter_weight += older.weight * (older.adapter_weight - adapter_weight)
        return prediction._replace(
            scores=scores.tolist(),
            baseline_terms=pad_baseline_terms(prediction.baseline_terms, len(self.labels)),
            adapter_weight=adapter_weight,
        )

    def _select_older_network(
        self, image: ImagePyramid, face: Detection, primary_distance: float
    ) -> _Candidate | None:
        """Return the result of the network with the nearest calibration sample, or None for the primary."""
        selected, selected_distance = None, primary_distance
        for model, label_indices in zip(self._older_models, self._label_indices, strict=True):
            features = model.extract_features(image, face)
            distance = model.compute_sample_distance(features)
            if distance + NEWER_NETWORK_MARGIN < selected_distance:
                scores = np.zeros(len(self.labels))
                scores[label_indices], adapter_weight = model.classify_features(features)
                weight = float(np.interp(distance, (FULL_WEIGHT_DISTANCE, ZERO_WEIGHT_DISTANCE), (1, 0)))
                if model.labels[scores[label_indices].argmax()] not in self._primary.labels:
                    weight = 1.0  # no other network can predict this label
                selected, selected_distance = _Candidate(scores, weight, adapter_weight), distance
        return selected


def _merge_files(files: Sequence[ModelFile]) -> ModelFile:
    labels = tuple(dict.fromkeys(label for file in files for label in file.labels))
    check_labels(labels)
    arrays: dict[str, Array] = {}
    for index, file in enumerate(files):
        arrays |= prefix_arrays(str(index), file.arrays)
    headers = [{"method": file.method, "labels": file.labels, "meta": file.meta} for file in files]
    return ModelFile(files[0].method, labels, {NETWORKS_KEY: headers}, arrays)


def split_networks(file: ModelFile) -> list[ModelFile]:
    """Return the file of each member of a MultiNetworkModel's `file`, with the primary first."""
    return [
        ModelFile(
            header["method"], tuple(header["labels"]), dict(header["meta"]), file.get_section(str(index))
        )
        for index, header in enumerate(file.meta[NETWORKS_KEY])
    ]
