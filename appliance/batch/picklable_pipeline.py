"""A pipeline that can be sent to a spawned worker process."""

from typing import Any

from emosense.appliance.config import Settings
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.model_file import ModelFile
from emosense.models.loader import build_model


class PicklablePipeline(Pipeline):
    """Pickles as its constructor's arguments, because LiteRT interpreters and kernels cannot be pickled.

    The copy has no tracks. Its model is built from the loaded arrays, so the model's file is not read again.
    """

    def __init__(
        self,
        settings: Settings,
        model: ExpressionModel | None = None,
        *,
        cropped: bool = False,
        every_frame: bool = False,
    ) -> None:
        super().__init__(settings, model, cropped=cropped, every_frame=every_frame)
        self.field_of_view_degrees = settings.camera.field_of_view or self.field_of_view_degrees
        self._arguments = settings, cropped, every_frame

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_pipeline, (self.model.file, *self._arguments)


def _rebuild_pipeline(file: ModelFile, settings: Settings, cropped: bool, every_frame: bool) -> Pipeline:
    return PicklablePipeline(settings, build_model(file), cropped=cropped, every_frame=every_frame)
