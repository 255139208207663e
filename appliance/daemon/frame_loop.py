"""The frame loop, the only writer of the service's state.

It keeps the camera open unless paused, reopens it after a fault, and runs queued commands between frames.
"""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

from emosense.appliance.config.hardware import CameraSettings
from emosense.appliance.daemon.assembly import LoopComponents
from emosense.appliance.daemon.camera_probe import CameraProbe, compute_probe_delay
from emosense.appliance.daemon.idle_detector import IdleDetector
from emosense.appliance.pipeline.pipeline import DEFAULT_FIELD_OF_VIEW_DEGREES
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.service.state import Status
from emosense.common.backoff import Backoff
from emosense.common.errors import CameraError, NoCameraError
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import POLL_INTERVAL_SECONDS, CaptureConfig, Frame, Luma
from emosense.firmware.capture.frame_source import FrameSource

MAX_RETRY_DELAY_SECONDS = 2.0  # between attempts to open the camera
BROKER_SYNC_TIMEOUT_SECONDS = 3.0
MIN_TIMESTAMP_STEP_SECONDS = 1e-6  # keeps the pipeline's timestamps strictly increasing


def make_capture_config(camera: CameraSettings) -> CaptureConfig:
    width, height = camera.width_and_height
    return CaptureConfig(
        camera.parsed_source,
        width,
        height,
        camera.fps,
        camera.frozen_after,
        camera.verify_tls,
        camera.source_crop,
        camera.aspect_ratio,
    )


def describe_camera(name: str, pixels: Luma, reduction: float) -> str:
    height, width = pixels.shape
    return f"{name}, {width}x{height}" + (f", reduced {reduction:.1f} times" if reduction >= 1.5 else "")


def compute_field_of_view(camera: CameraSettings, frame: Frame) -> float:
    """Return the degrees of a centred view as long as the longer side of `frame`, which may be cropped."""
    degrees = camera.field_of_view or frame.field_of_view_degrees or DEFAULT_FIELD_OF_VIEW_DEGREES
    (height, width), (_, _, crop_width, crop_height) = frame.pixels.shape, camera.source_crop
    fraction = max(width, height) / max(width / crop_width, height / crop_height)
    return math.degrees(2 * math.atan(fraction * math.tan(math.radians(degrees) / 2)))


class FrameLoop:
    def __init__(
        self,
        components: LoopComponents,
        get_snapshot: SnapshotGetter,
        should_continue: Callable[[], bool],
        *,
        demo_allowed: bool,
    ) -> None:
        """`should_continue` is called on every iteration, so it can also serve as a heartbeat."""
        self._commands, self._pipeline = components.commands, components.pipeline
        self._state_manager, self._camera_hints = components.state_manager, components.camera_hints
        self._health = components.health
        self._get_snapshot, self._should_continue = get_snapshot, should_continue
        self._camera_settings = get_snapshot().settings.camera
        self._camera = FrameSource(make_capture_config(self._camera_settings))
        self._orientation = self._camera_settings.orientation
        self._demo_allowed = demo_allowed
        self._fallback_error: NoCameraError | None = None  # set while the demo replaces a missing camera
        self._are_tracks_valid = False  # whether the previous frame was processed
        self._is_camera_reported_ok = False
        self._last_timestamp = 0.0
        self._idle_detector = IdleDetector()
        self._frame_shape: tuple[int, ...] = ()  # for which the field of view was computed

    def wait_for_broker_sync(self, broker_sync_done: threading.Event) -> None:
        """Run commands with the camera closed, so that a pause queued at the broker precedes any frame."""
        deadline = time.monotonic() + BROKER_SYNC_TIMEOUT_SECONDS
        while self._should_continue() and time.monotonic() < deadline and not broker_sync_done.is_set():
            self._commands.run_pending(POLL_INTERVAL_SECONDS)

    def run(self) -> None:
        backoff, retry_at, was_paused = Backoff(MAX_RETRY_DELAY_SECONDS), 0.0, False
        while self._should_continue():
            self._commands.run_pending()
            if self._apply_camera_settings():
                retry_at = 0.0
            snapshot = self._get_snapshot()
            if snapshot.pause.is_paused:
                self._health.report_disabled("camera", "closed while paused")
                retry_at, self._are_tracks_valid = 0.0, False
            elif was_paused:
                self._health.report_disabled("camera", "starting")
            was_paused = snapshot.pause.is_paused
            if snapshot.pause.is_paused or time.monotonic() < retry_at:
                self._commands.run_pending(POLL_INTERVAL_SECONDS)
                continue
            started_at = time.monotonic()
            try:
                if self._fallback_error:
                    self._play_demo(self._fallback_error)
                else:
                    self._process_stream(self._camera, stop=threading.Event())
            except Exception as error:  # no error of a source may end the daemon
                frame_count = self._get_snapshot().frame_count
                can_fall_back = self._demo_allowed and self._camera.config.source.kind == "auto"
                if isinstance(error, NoCameraError) and can_fall_back and not frame_count:
                    self._fallback_error = NoCameraError(f"{error}, so the DEMO plays", error.remedy)
                    continue
                self._report_fault("camera", "camera_down", error)
                now = time.monotonic()
                delay_seconds = backoff.record_failure(had_succeeded=frame_count > snapshot.frame_count)
                if isinstance(error, NoCameraError):
                    delay_seconds = max(delay_seconds, compute_probe_delay(now - started_at))
                retry_at = now + delay_seconds

    def _apply_camera_settings(self) -> bool:
        """Apply a change of `settings.camera`. Return whether the source must be reopened."""
        snapshot = self._get_snapshot()
        camera = snapshot.settings.camera
        if camera is self._camera_settings:
            return False
        self._camera_settings, config = camera, make_capture_config(camera)
        self._frame_shape = ()
        is_new_source = config != self._camera.config
        if is_new_source or camera.orientation != self._orientation:
            self._orientation, self._is_camera_reported_ok = camera.orientation, False
            self._camera_hints.reset()
        if is_new_source:
            self._camera = FrameSource(config)
            # The tracks are kept, so that each face in view still gets its `absent` event. The demo's are
            # dropped, because a real camera must not raise events about them.
            self._are_tracks_valid &= not snapshot.state.demo
            if camera.parsed_source.kind != "auto":
                self._fallback_error = None
            self._health.report_disabled("camera", "starting")
            self._state_manager.set_demo_fallback(None)
        return is_new_source

    def _play_demo(self, cause: NoCameraError) -> None:
        """Play until a pause or until a camera is found. After that, a missing camera is only a fault."""
        self._health.report_fault("camera", cause)
        self._state_manager.set_demo_fallback(str(cause))
        demo = FrameSource(self._camera.config._replace(source=CameraSource.parse("demo")))
        probe = CameraProbe(self._camera.config)
        probe.start()
        try:
            self._process_stream(demo, stop=probe.camera_found)
            if probe.camera_found.is_set():
                self._fallback_error, self._demo_allowed, self._are_tracks_valid = None, False, False
                self._state_manager.set_demo_fallback(None)
        finally:
            self._commands.run_during(probe.stop)

    def _process_stream(self, source: FrameSource, stop: threading.Event) -> None:
        """Process frames until a pause, a change of source, shutdown, or `stop`.

        A stream yields at least every POLL_INTERVAL_SECONDS, even if the camera is blocked, except while it
        terminates its capture process. So closing it, and the read that follows an error, run on another
        thread while this one continues to run commands.
        """
        self._is_camera_reported_ok, self._frame_shape = False, ()
        source.rate.set_idle(False)
        frames = source.open()
        read_next: Callable[[], Frame | CameraError | None] = partial(next, frames)
        has_failed = False
        try:
            while True:
                frame = self._commands.run_during(read_next) if has_failed else read_next()
                self._commands.run_pending()  # first, so that no frame is processed after a queued pause
                if self._get_snapshot().pause.is_paused:
                    self._are_tracks_valid = False
                    return
                if stop.is_set() or self._apply_camera_settings() or not self._should_continue():
                    return
                has_failed = isinstance(frame, CameraError)
                if isinstance(frame, Frame):
                    self._process_frame(frame, source.rate)
                elif frame:
                    self._report_fault("camera", "camera_down", frame)
        except StopIteration:
            return
        finally:
            self._commands.run_during(frames.close)

    def _process_frame(self, frame: Frame, rate: CaptureRate) -> None:
        pixels = self._orientation.apply(frame.pixels)
        if not self._are_tracks_valid:
            self._pipeline.reset()
            self._idle_detector = IdleDetector()
        if not (self._is_camera_reported_ok or self._fallback_error):
            self._is_camera_reported_ok = True
            is_demo = self._get_snapshot().state.demo
            name = "DEMO: built-in photographs, not a camera" if is_demo else self._camera.config.source.name
            self._health.report_ok("camera", describe_camera(name, pixels, frame.reduction))
        if pixels.shape != self._frame_shape:
            self._frame_shape, self._camera_hints.reduction = pixels.shape, frame.reduction
            self._pipeline.field_of_view_degrees = compute_field_of_view(self._camera_settings, frame)
        self._last_timestamp = max(frame.captured_at, self._last_timestamp + MIN_TIMESTAMP_STEP_SECONDS)
        try:
            result = self._pipeline.process_frame(pixels, self._last_timestamp)
            is_idle = self._idle_detector.is_idle(result, self._get_snapshot().settings)
            is_idle &= self._pipeline.max_prediction_interval_seconds > 0  # else a consumer needs every frame
            if rate.is_idle and not (is_idle or result.tracked_faces):
                # The pipeline spreads its search over several frames. A full search offsets the delay.
                self._pipeline.reset()
                result = self._pipeline.process_frame(pixels, self._last_timestamp)
            rate.set_idle(is_idle)
        except Exception as error:  # the camera stays open, and the next frame starts with new tracks
            self._report_fault("model", "model_down", error)
            return
        if not self._are_tracks_valid:
            self._are_tracks_valid = True
            self._health.report_ok("model")
        self._state_manager.handle_frame(result, frame.captured_at, frame.unchanged_count)

    def _report_fault(self, component: str, status: Status, error: Exception) -> None:
        self._are_tracks_valid = self._is_camera_reported_ok = False
        self._health.report_fault(component, error)
        self._state_manager.reset_detection_state(status, self._get_snapshot().health[component].detail)
