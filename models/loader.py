"""Loads and validates expression models, personalized or not."""

from pathlib import Path

import numpy as np

from emosense.common.errors import EmosenseError, ModelError, UsageError
from emosense.firmware.kernels import ImagePyramid
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.model_file import ModelFile, read_model_file
from emosense.models.classification.registry import (
    ALIGNMENT_VERSION,
    METHODS,
    get_model_class,
    list_bundled_models,
)
from emosense.models.detection.geometry import Detection
from emosense.models.personalization.multi_network_model import (
    NETWORKS_KEY,
    MultiNetworkModel,
    split_networks,
)
from emosense.models.personalization.personalized_model import (
    PersonalizedModel,
    is_personalized,
    require_personalizable,
    strip_personalization,
)


def load_model(name: str | Path) -> ExpressionModel:
    """Load the bundled model called `name`, or else the model file at that path.

    Raises UsageError if there is neither, and ModelError if the file is invalid.
    """
    bundled_names = list_bundled_models()
    path = WEIGHTS_DIRECTORY / f"{name}.npz" if name in bundled_names else Path(name).expanduser()
    if not path.is_file():
        if name in METHODS:
            message = f"no {name} model is bundled; train one with `emosense train DATA --method {name}`"
        else:
            message = f"model {str(name)!r} is neither a file nor one of {', '.join(bundled_names)}"
        raise UsageError(message, ModelError.remedy)
    file = read_model_file(path)
    try:
        return build_model(file)
    except EmosenseError as error:
        raise ModelError(f"{path}: {error}") from error


def build_model(file: ModelFile) -> ExpressionModel:
    """Construct the model that `file` describes, or raise ModelError.

    The model is run once on a test pattern, so that an invalid file fails here and not in the frame loop.
    """
    if file.method not in METHODS:
        raise ModelError(f"unknown method {file.method!r}; expected one of {', '.join(METHODS)}")
    if (version := file.meta.get("alignment", ALIGNMENT_VERSION)) != ALIGNMENT_VERSION:
        raise ModelError(
            f"model alignment version is {version!r:.40}, expected {ALIGNMENT_VERSION}; retrain the model"
        )
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            model = _construct_model(file)
            _run_self_test(model)
    except (LookupError, ValueError, TypeError, ArithmeticError, RuntimeError) as error:
        raise ModelError(f"not a usable {file.method} model ({type(error).__name__}: {error})") from error
    return model


def _construct_model(file: ModelFile) -> ExpressionModel:
    if NETWORKS_KEY in file.meta:
        primary, *older_models = map(build_model, split_networks(file))
        return MultiNetworkModel(primary, older_models)
    if is_personalized(file):
        return PersonalizedModel(file, require_personalizable(build_model(strip_personalization(file))))
    return get_model_class(file.method)(file)


def _run_self_test(model: ExpressionModel) -> None:
    """Raise ValueError unless `model` has one score and one threshold per label, and the scores sum to 1."""
    pattern = ImagePyramid((np.arange(48 * 48) ** 2 % 251).astype(np.uint8).reshape(48, 48))
    scores = model.predict_scores(pattern, Detection.from_box((0, 0, 48, 48)), 0.0, {})
    if not (len(scores) == len(model.thresholds) == len(model.labels) and abs(sum(scores) - 1) < 1e-3):
        raise ValueError(
            f"got {len(model.thresholds)} thresholds and {len(scores)} scores with sum {sum(scores):g}, "
            f"expected {len(model.labels)} of each and sum 1"
        )
