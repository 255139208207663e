"""Converts examples to the label and group arrays that every method trains on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emosense.common.errors import EmosenseError
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.classifier_head import to_label_distribution
from emosense.models.classification.label_aliases import sort_labels
from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.model_file import Array, check_labels
from emosense.models.classification.optimization import MIN_SAMPLES_FOR_SINGLE_FOLD
from emosense.models.detection.geometry import Detection
from emosense.models.training.examples import Example
from emosense.models.training.options import CommonOptions, MethodOptions, MotionOptions

ModelParameters = tuple[dict[str, Any], dict[str, Array]]  # the `meta` and `arrays` of a model file


@dataclass(frozen=True)
class TrainingSet:
    """One row per example; after `augment_with_mirrors`, followed by one per flipped example."""

    examples: Sequence[Example]
    labels: tuple[str, ...]
    distribution: Array  # float[rows, labels]; each row sums to 1
    group_ids: Array  # int[rows], by person; an example with no `person` has its own group
    seed: int

    @classmethod
    def from_examples(cls, examples: Sequence[Example], options: MethodOptions, seed: int) -> Self:
        label_set = {example.label for example in examples}
        if len(label_set) < 2:
            raise EmosenseError(
                f"training needs two labels or more, and found {', '.join(label_set) or 'none'}"
            )
        if isinstance(options, MotionOptions):
            label_set.add(NEUTRAL)
        labels = tuple(sort_labels(label_set))
        check_labels(labels)
        if isinstance(options, CommonOptions) and options.most:
            y_true = np.array([labels.index(example.label) for example in examples])
            indices = np.sort(sample_per_label(y_true, options.most, np.random.default_rng(seed)))
            examples = [examples[index] for index in indices]
        votes = np.array(
            [[(example.votes or {}).get(label, 0) for label in labels] for example in examples], float
        )
        # A small vote for `label` breaks ties, and makes the distribution one-hot if there are no votes.
        votes[np.arange(len(votes)), [labels.index(example.label) for example in examples]] += 1e-3
        groups: dict[str | int, int] = {}
        group_ids = [
            groups.setdefault(example.person or index, len(groups)) for index, example in enumerate(examples)
        ]
        return cls(examples, labels, to_label_distribution(votes), np.array(group_ids), seed)

    @property
    def y_true(self) -> Array:
        return np.asarray(self.distribution.argmax(1))

    def create_rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def augment_with_mirrors(self) -> Self:
        """Return a copy with a second row for each example's horizontal flip, unless the set is large."""
        if len(self.examples) >= MIN_SAMPLES_FOR_SINGLE_FOLD:
            return self
        return replace(
            self, distribution=np.tile(self.distribution, (2, 1)), group_ids=np.tile(self.group_ids, 2)
        )

    def extract_features(
        self, crop_face: Callable[[ImagePyramid, Detection], Array], encode_crop: Callable[[Array], Array]
    ) -> list[Array]:
        """Return `encode_crop` of each row's crop."""
        original, mirrored = [], []
        for example in self.examples:
            pixels = crop_face(example.image, example.face)
            original.append(encode_crop(pixels))
            if len(self.distribution) > len(self.examples):
                mirrored.append(encode_crop(np.ascontiguousarray(pixels[:, ::-1])))
        return original + mirrored


def sample_per_label(y_true: Array, max_per_label: int, rng: np.random.Generator) -> Array:
    """Return the indices of up to `max_per_label` random samples of each label, sorted by label."""
    order = rng.permutation(len(y_true))
    return np.concatenate([order[y_true[order] == label][:max_per_label] for label in np.unique(y_true)])
