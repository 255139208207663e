"""Trains a model of any method, by dispatching to the `fit_parameters` of that method's module."""

from collections.abc import Mapping, Sequence

from emosense.common.optional_dependencies import require_module
from emosense.models.classification.model_file import ModelFile
from emosense.models.classification.registry import ALIGNMENT_VERSION
from emosense.models.training.examples import Example
from emosense.models.training.options import (
    BowOptions,
    EdgeGridOptions,
    FisherfaceOptions,
    HierarchyOptions,
    IcaOptions,
    MethodOptions,
    MotionOptions,
    convert_options,
)
from emosense.models.training.training_set import ModelParameters, TrainingSet

NUMPY_ONLY_METHODS = ("default", "fisherface", "fisher-hierarchy")


def parse_options(method: str, options: Mapping[str, str]) -> MethodOptions:
    """Validate `options` and the dependencies of `method`, so that errors precede loading the dataset."""
    parsed = convert_options(method, options)
    if method not in NUMPY_ONLY_METHODS:
        require_module("sklearn", f"fitting {method}")
    return parsed


def train_model(
    method: str, examples: Sequence[Example], options: Mapping[str, str] | None = None, seed: int = 0
) -> ModelFile:
    """Train `method` on `examples`. `options` has the unparsed values of `--option KEY=VALUE`."""
    parsed = parse_options(method, options or {})
    data = TrainingSet.from_examples(examples, parsed, seed)
    meta, arrays = _fit_parameters(data, parsed)
    meta |= {"alignment": ALIGNMENT_VERSION, "examples": len(data.examples), "seed": seed}
    return ModelFile(method, data.labels, meta, arrays)


def _fit_parameters(data: TrainingSet, options: MethodOptions) -> ModelParameters:
    """Dispatch on the type of `options`. Imports are lazy, because scikit-learn is optional."""
    match options:
        case FisherfaceOptions():  # before its base class, HierarchyOptions
            from emosense.models.training import fisherface

            return fisherface.fit_parameters(data, options)
        case HierarchyOptions():
            from emosense.models.training import fisher_hierarchy

            return fisher_hierarchy.fit_parameters(data, options)
        case IcaOptions():
            from emosense.models.training import ica

            return ica.fit_parameters(data, options)
        case EdgeGridOptions():
            from emosense.models.training import edge_grid

            return edge_grid.fit_parameters(data, options)
        case BowOptions():
            from emosense.models.training import bag_of_words

            return bag_of_words.fit_parameters(data, options)
        case MotionOptions():
            from emosense.models.training import motion

            return motion.fit_parameters(data, options)
        case _:
            from emosense.models.training import default

            return default.fit_parameters(data, options)
