"""Debounces a face's cues into booleans, so that a blink or a spoken word publishes no state change."""

from emosense.appliance.pipeline.results import FaceResult
from emosense.models.classification.prediction import CUES

CUE_ON_THRESHOLD, CUE_OFF_THRESHOLD = 0.3, 0.2
DEBOUNCE_SECONDS = 0.5
_NO_CUES = [False] * len(CUES)


class DebouncedFace:
    """The cues, `facing` and `speaking` of one track. Each flag follows its input after DEBOUNCE_SECONDS."""

    def __init__(self, first_result: FaceResult) -> None:
        self.track_id = first_result.id
        self._flags = [*_NO_CUES, bool(first_result.facing), False]
        self._differs_since: dict[int, float] = {}  # by index, for the flags that differ from their input

    @property
    def active_cues(self) -> list[str]:
        return [name for name, is_active in zip(CUES, self._flags, strict=False) if is_active]

    @property
    def is_facing(self) -> bool:
        return self._flags[-2]

    @property
    def is_speaking(self) -> bool:
        return self._flags[-1]

    def update(self, face: FaceResult, timestamp: float) -> bool:
        """Return whether a flag has changed."""
        flags, cues = self._flags, _NO_CUES
        if face.cues and face.has_valid_cues:
            cues = [
                (cue or 0.0) > (CUE_OFF_THRESHOLD if flags[index] else CUE_ON_THRESHOLD)
                for index, cue in enumerate(face.cues)
            ]
        targets = [*cues, bool(face.facing), bool(face.speaking)]
        previous_since, self._differs_since = self._differs_since, {}
        if targets == flags:
            return False
        has_changed = False
        for index, target in enumerate(targets):
            if target == flags[index]:
                continue
            if timestamp - (since := previous_since.get(index, timestamp)) >= DEBOUNCE_SECONDS:
                flags[index], has_changed = target, True
            else:
                self._differs_since[index] = since
        return has_changed
