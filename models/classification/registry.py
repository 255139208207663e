"""The expression methods by name, and which of them have bundled weights."""

from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.classification.base import BaseModel, ModelRequirements

# Increment this when the crop geometry changes, because weights trained on the old geometry become invalid.
ALIGNMENT_VERSION = 1
METHODS = ("default", "fisherface", "fisher-hierarchy", "ica", "edge-grid", "bow", "vlad", "motion")


def get_model_class(method: str) -> type[BaseModel]:
    """Return the class of `method`, or raise KeyError. Imports are lazy, because some methods load OpenCV."""
    match method:
        case "default":
            from emosense.models.classification.methods.default import DefaultModel

            return DefaultModel
        case "fisherface":
            from emosense.models.classification.methods.fisherface import FisherfaceModel

            return FisherfaceModel
        case "fisher-hierarchy":
            from emosense.models.classification.methods.fisher_hierarchy import FisherHierarchyModel

            return FisherHierarchyModel
        case "ica":
            from emosense.models.classification.methods.ica import IcaModel

            return IcaModel
        case "edge-grid":
            from emosense.models.classification.methods.edge_grid import EdgeGridModel

            return EdgeGridModel
        case "bow" | "vlad":
            from emosense.models.classification.methods.bag_of_words import BagOfWordsModel

            return BagOfWordsModel
        case "motion":
            from emosense.models.classification.methods.motion import MotionModel

            return MotionModel
    raise KeyError(method)


def get_model_requirements(method: str) -> ModelRequirements:
    """Return the requirements of `method` without loading a model."""
    return get_model_class(method).requirements


def list_bundled_models() -> list[str]:
    return [name for name in METHODS if (WEIGHTS_DIRECTORY / f"{name}.npz").exists()]
