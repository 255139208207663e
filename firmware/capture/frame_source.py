"""Opens the configured camera, video file or demo. Each yields its latest frame and drops older ones."""

from contextlib import closing
from pathlib import Path

from emosense.firmware.capture import demo, playback, worker_client
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig, Frame, FrameStream
from emosense.firmware.capture.freeze_detector import FreezeDetector
from emosense.media.luma_plane import LumaPlane


class FrameSource:
    def __init__(self, config: CaptureConfig) -> None:
        self.config, self.rate = config, CaptureRate(config.fps)
        self._freeze_detector = FreezeDetector(config.frozen_timeout_seconds)  # persists across `open` calls

    def open(self) -> FrameStream:
        """Return a stream of luma frames that raises CameraError on a fault. Closing it closes the camera."""
        config, rate, source = self.config, self.rate, self.config.source
        if source.kind == "demo":
            return playback.pace_frames(demo.generate_frames(config.fps), rate, config.crop)
        if source.is_device:
            return self._detect_freeze(worker_client.capture_frames(config, rate))
        if source.is_live:  # freeze detection depends on the codec, so `stream_decoder` does it
            return worker_client.capture_frames(config, rate)
        video = playback.loop_video(Path(source.name).expanduser(), rate, config.aspect_ratio)
        return playback.pace_frames(video, rate, config.crop)

    def _detect_freeze(self, frames: FrameStream) -> FrameStream:
        """Yield `frames`, raising FrozenCameraError if they are identical for `frozen_timeout_seconds`."""
        self._freeze_detector.restart_timeout()
        with closing(frames):
            for frame in frames:
                is_stale = isinstance(frame, Frame) and not self._freeze_detector.accept_frame(
                    LumaPlane.from_array(frame.pixels), frame.captured_at
                )
                yield None if is_stale else frame
