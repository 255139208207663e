"""Video files with the properties of phone and browser recordings, and their inspection."""

from fractions import Fraction

import av
import numpy as np

SAMPLE_RATE = 16_000


def encode_video(
    path, frames, timestamps=None, *, codec="libx264", display_rotation=None, beep_seconds=None, **options
):
    """Write the greyscale `frames`, by default at 10 fps, and return `path`.

    `display_rotation` is (degrees counterclockwise, horizontal flip). With `beep_seconds`, there is an audio
    stream that is silent except for a tone of 0.2 s at that time. `options` go to the muxer.
    """
    timestamps = timestamps or [index / 10 for index in range(len(frames))]
    height, width = frames[0].shape
    with av.open(path, "w", container_options=options) as file:
        stream = file.add_stream(codec, 10, width=width, height=height, pix_fmt="yuv420p")
        stream.codec_context.time_base = time_base = Fraction(1, 1000)
        if display_rotation:
            stream.set_display_rotation(*display_rotation)
        if beep_seconds is not None:
            _encode_beep(file, beep_seconds, timestamps[-1])
        for timestamp, pixels in zip(timestamps, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "gray")
            frame.pts, frame.time_base = round(timestamp * 1000), time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def _encode_beep(file, beep_seconds, duration_seconds):
    stream = file.add_stream("pcm_s16le", SAMPLE_RATE, layout="mono")
    times = np.arange(round(duration_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    samples = 20_000 * np.sin(2 * np.pi * 440 * times) * (abs(times - beep_seconds - 0.1) < 0.1)
    for start in range(0, len(samples), 1000):
        frame = av.AudioFrame.from_ndarray(
            samples[None, start : start + 1000].astype(np.int16), "s16", "mono"
        )
        frame.sample_rate, frame.pts = SAMPLE_RATE, start
        file.mux(stream.encode(frame))


def find_beep_seconds(path):
    with av.open(path) as file:
        return next(frame.time for frame in file.decode(audio=0) if np.abs(frame.to_ndarray()).max() > 0.3)


def list_codecs(path):
    with av.open(path) as file:
        return [stream.codec_context.name for stream in file.streams]
