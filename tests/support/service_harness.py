"""A real service in the test's process, with its loop and worker threads, but no camera or outputs."""

import threading
from contextlib import closing, contextmanager

from emosense.appliance.daemon.assembly import build_service, stop_service
from emosense.appliance.daemon.output_factories import build_mqtt_publisher
from emosense.common.files import get_state_directory
from tests.support.config_factory import make_config_layers


class ServiceHarness:
    """Each method runs on the loop thread, as the frame loop would run it, and blocks until it is done."""

    def __init__(self, layers=None, state_directory=None):
        self.service, self.loop = build_service(
            layers or make_config_layers(), state_directory or get_state_directory()
        )
        self._is_closing = False
        self._thread = threading.Thread(target=self._run_loop, name="frame loop", daemon=True)
        self.loop.start_workers()
        self._thread.start()
        self.loop.commands.flush()

    @property
    def snapshot(self):
        """The snapshot after every command that has been posted so far."""
        self.loop.commands.flush()
        return self.service.get_snapshot()

    def flush_stores(self):
        """Retry the failed writes as maintenance does, and wait for both workers."""
        self.service.store_flusher.flush_stores()
        self.loop.calibration_worker.call(lambda: None)

    def handle_frame(self, result, captured_at=0.0):
        self.loop.commands.call(self.loop.state_manager.handle_frame, result, captured_at)

    def process_image(self, pixels, timestamp):
        """Pass `pixels` through the pipeline and the service, and return the FrameResult."""

        def process_on_loop():
            result = self.loop.pipeline.process_frame(pixels, timestamp)
            self.loop.state_manager.handle_frame(result, 0.0)
            return result

        return self.loop.commands.call(process_on_loop)

    def reset_detection_state(self, status, cause=None):
        self.loop.commands.call(self.loop.state_manager.reset_detection_state, status, cause)

    def close(self):
        """Shut down as the daemon does, which saves the unsaved state."""
        self.loop.commands.post(setattr, self, "_is_closing", True)
        self._thread.join()

    def _run_loop(self):
        while not self._is_closing:
            self.loop.commands.run_pending(None)
        stop_service(self.service, self.loop)


@contextmanager
def run_mqtt_service(broker, device_id):
    """Yield a ServiceHarness whose MQTT output runs against `broker`."""
    layers = make_config_layers(device={"id": device_id}, mqtt={"host": "127.0.0.1", "port": broker.port})
    with closing(ServiceHarness(layers)) as harness:
        stop = threading.Event()
        thread = threading.Thread(target=build_mqtt_publisher(harness.service).run, args=[stop])
        thread.start()
        try:
            yield harness
        finally:
            stop.set()
            thread.join()
