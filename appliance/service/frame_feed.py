"""The results of every frame, for /api/frames and OSC. It does no work while it is stopped."""

import time
from collections.abc import Callable
from math import inf

from msgspec import Struct

from emosense.appliance.pipeline.public_types import FaceRecord
from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.controls import PredictionRateControl
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.events import format_time
from emosense.appliance.service.snapshot import SnapshotGetter

MAX_QUEUED_FRAMES = 4  # for each consumer; beyond it the oldest is dropped


class FrameMessage(Struct, frozen=True):
    """The field names are public: they are JSON keys and OSC addresses."""

    frame: int  # counts processed frames from 1, so a gap means that the consumer dropped some
    time: str  # of the capture
    seconds: float  # the same on the monotonic clock
    width: int
    height: int
    demo: bool
    faces: list[FaceRecord]


class FrameFeed:
    """Between `start` and `stop`, each face is classified on each frame, and `on_message` gets the result.

    `on_message` runs on the frame loop, and must not block. Any thread may start and stop the feed.
    """

    def __init__(
        self,
        get_snapshot: SnapshotGetter,
        bus: EventBus,
        prediction_rate: PredictionRateControl,
        on_message: Callable[[FrameMessage], object],
    ) -> None:
        self._get_snapshot, self._bus = get_snapshot, bus
        self._prediction_rate, self._on_message = prediction_rate, on_message

    def start(self) -> None:
        self._prediction_rate.request_interval(0, self)  # first, so that the first message is fresh
        self._bus.subscribe_frames(self._handle_frame)

    def stop(self) -> None:
        self._bus.unsubscribe_frames(self._handle_frame)
        self._prediction_rate.request_interval(inf, self)

    def _handle_frame(self, result: FrameResult, captured_at: float) -> None:
        snapshot = self._get_snapshot()
        message = FrameMessage(
            frame=snapshot.frame_count,
            time=format_time(time.time() - time.monotonic() + captured_at),
            seconds=round(captured_at, 4),
            width=result.image.width,
            height=result.image.height,
            demo=snapshot.state.demo,
            faces=[FaceRecord.from_result(face) for face in result.faces],
        )
        self._on_message(message)
