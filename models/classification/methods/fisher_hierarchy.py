"""A chain of Fisherface classifiers (Fratesi 2015). Each node separates one label from the remaining ones."""

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import BaseModel, TrackState, validate_int
from emosense.models.classification.methods.classifiers import validate_array
from emosense.models.classification.methods.fisherface import (
    CROP_PIXELS_RANGE,
    HEAD_CLASSES,
    crop_face,
    to_equalized_vector,
)
from emosense.models.classification.model_file import ModelFile
from emosense.models.detection.geometry import Detection


class FisherHierarchyModel(BaseModel):
    """Node i classifies a crop of `sizes[i]` pixels among the labels `order[i:]`, and scores `order[i]`."""

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        self._order = [file.labels.index(label) for label in file.meta["order"]]
        self._sizes = [validate_int("each of sizes", size, CROP_PIXELS_RANGE) for size in file.meta["sizes"]]
        head_class = HEAD_CLASSES[file.meta["classifier"]]
        self._nodes = [head_class(file.get_section(f"node{index}")) for index in range(len(file.labels) - 1)]
        if sorted(self._order) != list(range(len(file.labels))):
            raise ValueError(f"order must be a permutation of {file.labels}, got {file.meta['order']!r:.200}")
        self.thresholds = tuple(validate_array(file.arrays["thresholds"], -1).tolist())

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        features = {size: to_equalized_vector(crop_face(image, face, size)) for size in set(self._sizes)}
        scores, remaining_probability = [0.0] * len(self.labels), 1.0
        for label_index, size, node in zip(self._order[:-1], self._sizes, self._nodes, strict=True):
            scores[label_index] = remaining_probability * node.predict_scores(features[size])[0]
            remaining_probability -= scores[label_index]
        scores[self._order[-1]] = remaining_probability
        return scores
