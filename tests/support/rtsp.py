"""A MediaMTX RTSP server on loopback, to which FFmpeg publishes a clip in a loop."""

import json
import os
import signal
import subprocess
from contextlib import suppress

from tests.support.polling import find_free_port, is_listening, wait_until

USER, PASSWORD = "admin", "p@ss#hunter2"
ENCODERS = {"h264": ["libx264"], "h265": ["libx265", "-x265-params", "log-level=none"]}
LOW_LATENCY_ARGUMENTS = ["-tune", "zerolatency", "-crf", "20", "-pix_fmt", "yuv420p"]


class RtspServer:
    def __init__(
        self, directory, clip, codec="h264", auth_method="basic", certificate=None, key_frame_interval=20
    ):
        """`certificate` is (certificate path, key path); if it is given, clients connect over TLS."""
        self.directory, self._plaintext_port, self._processes = directory, find_free_port(), []
        self._scheme, self.port = (
            ("rtsps", find_free_port()) if certificate else ("rtsp", self._plaintext_port)
        )
        directory.mkdir(parents=True, exist_ok=True)
        permissions = [{"action": "read"}, {"action": "publish"}]
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspAddress": f"127.0.0.1:{self._plaintext_port}",
            "rtspTransports": ["tcp"],
            "rtspAuthMethods": [auth_method],
            "authInternalUsers": [{"user": USER, "pass": PASSWORD, "permissions": permissions}],
            "paths": {"cam": {}},
        }
        if certificate:
            settings |= {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{self.port}"}
            settings |= dict(zip(("rtspServerCert", "rtspServerKey"), certificate, strict=True))
        (directory / "mediamtx.yml").write_text(json.dumps(settings))
        encoder_arguments = ["-c:v", *ENCODERS[codec], *LOW_LATENCY_ARGUMENTS, "-g", str(key_frame_interval)]
        output_path = directory / "clip.mp4"
        subprocess.run(["ffmpeg", "-v", "error", "-i", clip, *encoder_arguments, output_path], check=True)

    def get_url(self, path="cam", password=PASSWORD):
        return f"{self._scheme}://{USER}:{password}@127.0.0.1:{self.port}/{path}"

    def start(self):
        log_path = self.directory / "log"
        with log_path.open("w") as output:
            self._processes = [subprocess.Popen([os.environ["MEDIAMTX"]], cwd=self.directory, stdout=output)]
        wait_until(lambda: is_listening(self._plaintext_port), describe=log_path.read_text)
        publish_url = f"rtsp://{USER}:p%40ss%23hunter2@127.0.0.1:{self._plaintext_port}/cam"
        command = (
            "ffmpeg -nostdin -v quiet -re -stream_loop -1 -i clip.mp4 -c copy -f rtsp -rtsp_transport tcp"
        )
        self._processes.append(subprocess.Popen([*command.split(), publish_url], cwd=self.directory))
        wait_until(lambda: "is publishing" in log_path.read_text(), describe=log_path.read_text)
        return self

    def set_stalled(self, is_stalled):
        for process in self._processes:
            process.send_signal(signal.SIGSTOP if is_stalled else signal.SIGCONT)

    def close(self):
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.kill()
            process.wait()
