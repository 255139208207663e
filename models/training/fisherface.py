"""Trains Fisherfaces: blur, PCA, linear discriminant analysis, then an SVM or nearest neighbor."""

from functools import partial

import numpy as np

from emosense.models.classification import classifier_head, optimization
from emosense.models.classification.methods.classifiers import DECISION_FUNCTION_BUILDERS
from emosense.models.classification.methods.fisherface import crop_face, to_equalized_vector
from emosense.models.classification.model_file import Array, prefix_arrays
from emosense.models.training.options import FisherfaceOptions, HierarchyOptions
from emosense.models.training.score_calibration import calibrate_scores, fit_nearest_neighbors
from emosense.models.training.training_set import ModelParameters, TrainingSet

BLUR_SIGMA_FRACTION = 0.02  # of the crop's side


class PcaSubspace:
    """The PCA of the training crops at `size` pixels: `features = (pixels - centre) @ axes`.

    In its methods, `label_indices` selects and orders the labels to use.
    """

    def __init__(self, data: TrainingSet, size: int, options: HierarchyOptions) -> None:
        self.data, self.options = data, options
        pixels = np.stack(data.extract_features(partial(crop_face, size=size), to_equalized_vector)).astype(
            np.float32
        )
        self.centre = pixels.mean(0)
        pixels -= self.centre
        coordinates = np.arange(size, dtype=np.float32)
        blur = np.exp(-0.5 * ((coordinates[:, None] - coordinates) / (BLUR_SIGMA_FRACTION * size)) ** 2)
        blur /= blur.sum(1, keepdims=True)
        subset = pixels[data.create_rng().permutation(len(pixels))[: optimization.MAX_PCA_SAMPLES]]
        blurred = (blur @ subset.reshape(-1, size, size) @ blur.T).reshape(subset.shape)
        component_count = options.components or int(np.clip(len(data.examples) // 50, 80, 400))
        axes = optimization.compute_principal_axes(blurred, component_count, data.create_rng()).T
        self.axes = (blur.T @ axes.reshape(-1, size, size) @ blur).reshape(axes.shape).T
        self.features = pixels @ self.axes

    def select_labels(self, label_indices: list[int]) -> tuple[Array, Array, Array]:
        """Return the features, label distribution and group ids of the samples with those labels."""
        mask = np.isin(self.data.y_true, label_indices)
        distribution = classifier_head.to_label_distribution(self.data.distribution[mask][:, label_indices])
        return self.features[mask], distribution, self.data.group_ids[mask]

    def compute_fisher_axes(self, features: Array, distribution: Array) -> tuple[Array, Array]:
        """Return the discriminant axes, and the label means projected onto them."""
        weights = optimization.compute_balanced_weights(distribution, self.options.balance)
        means, scatter = optimization.compute_moments(features, weights)
        axes = optimization.compute_fisher_axes(
            means, classifier_head.regularize_scatter(scatter, len(features), None)
        )
        return axes, means @ axes

    def fit_float_head(self, label_indices: list[int]) -> classifier_head.FloatHead:
        """Return an unquantized SVM head whose input is pixels, not principal components."""
        features, distribution, group_ids = self.select_labels(label_indices)
        hyperparameters = classifier_head.Hyperparameters(
            self.options.balance, self.options.precision, seed=self.data.seed
        )
        head = classifier_head.fit_float_head(features, distribution, hyperparameters, group_ids)
        bias = head.bias - head.centre @ head.projection @ head.svm
        return head._replace(projection=self.axes @ head.projection, bias=bias, centre=self.centre)

    def fit_head_arrays(self, label_indices: list[int]) -> dict[str, Array]:
        """Return the stored arrays of the head that `options.classifier` selects."""
        if self.options.classifier == "svm":
            return self.fit_float_head(label_indices).quantize_weights().arrays
        features, distribution, group_ids = self.select_labels(label_indices)
        y_true, seed = distribution.argmax(1), self.data.seed

        def predict_fold(train_indices: Array, test_indices: Array) -> Array:
            projected = (
                features @ self.compute_fisher_axes(features[train_indices], distribution[train_indices])[0]
            )
            neighbors = fit_nearest_neighbors(projected[train_indices], y_true[train_indices], seed)
            return DECISION_FUNCTION_BUILDERS["nearest"](neighbors, projected.shape[1])(
                projected[test_indices]
            )

        indices, margins = optimization.cross_validate_margins(
            predict_fold, y_true, group_ids, self.data.create_rng()
        )
        axes = self.compute_fisher_axes(features, distribution)[0]
        projection, steps = classifier_head.quantize_int8(self.axes @ axes)
        return (
            {"projection": projection, "centre": projection @ self.centre, "gain": steps}
            | fit_nearest_neighbors(features @ axes, y_true, seed)
            | calibrate_scores(margins, distribution[indices], self.options)
        )


def fit_parameters(data: TrainingSet, options: FisherfaceOptions) -> ModelParameters:
    subspace = PcaSubspace(data.augment_with_mirrors(), options.size, options)
    arrays = subspace.fit_head_arrays(list(range(len(data.labels))))
    return {"size": options.size, "classifier": options.classifier}, prefix_arrays("head", arrays)
