"""Refits the default model's classifier head on the bundled network's embeddings."""

import numpy as np

from emosense.models.classification.classifier_head import Hyperparameters, fit_head
from emosense.models.classification.methods.default import DefaultModel, read_bundled_file
from emosense.models.classification.model_file import prefix_arrays
from emosense.models.training.options import CommonOptions
from emosense.models.training.training_set import ModelParameters, TrainingSet


def fit_parameters(data: TrainingSet, options: CommonOptions) -> ModelParameters:
    bundled = DefaultModel(read_bundled_file())
    features = np.stack([bundled.extract_features(example.image, example.face) for example in data.examples])
    scatter = bundled.head.arrays["scatter"]
    hyperparameters = Hyperparameters(options.balance, options.precision, scatter=scatter, seed=data.seed)
    head = fit_head(features, data.distribution, hyperparameters, data.group_ids)
    arrays = {"network": bundled.file.arrays["network"]} | prefix_arrays("head", head.arrays)
    return {}, arrays | prefix_arrays("attributes", bundled.file.get_section("attributes"))
