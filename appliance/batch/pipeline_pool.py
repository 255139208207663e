"""Keeps the last pipeline for reuse, because building one takes as long as analyzing ten images."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from emosense.appliance.batch.picklable_pipeline import PicklablePipeline
from emosense.appliance.config import Settings
from emosense.models.classification.registry import list_bundled_models


class _Key(NamedTuple):
    settings: Settings
    cropped: bool
    every_frame: bool


_idle_pipelines: deque[tuple[_Key, PicklablePipeline]] = deque(maxlen=1)  # its operations are thread-safe


class PipelineLease:
    """The exclusive use of `pipeline`, until the iterator from `release_after` ends."""

    def __init__(self, settings: Settings, cropped: bool, every_frame: bool) -> None:
        self._key = _Key(settings, cropped, every_frame)
        idle_key = None
        with suppress(IndexError):
            idle_key, self.pipeline = _idle_pipelines.pop()
        if idle_key != self._key:
            self.pipeline = PicklablePipeline(settings, cropped=cropped, every_frame=every_frame)

    def release_after[Item](self, items: Iterator[Item]) -> Iterator[Item]:
        """Yield `items`. A pipeline that was built from the user's files is not kept: they may change."""
        try:
            yield from items
        finally:
            settings = self._key.settings
            if settings.model.name in list_bundled_models() and not settings.detector.cascade:
                self.pipeline.reset(reset_ids=True)
                _idle_pipelines.append((self._key, self.pipeline))
