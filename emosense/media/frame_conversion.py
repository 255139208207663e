"""Converts frames decoded by FFmpeg to luma, without an intermediate colour image, or to BGR."""

from typing import TYPE_CHECKING, cast

import av
import av.filter
from av.video.reformatter import ColorRange, VideoReformatter

from emosense.media.luma_plane import Luma, LumaPlane
from emosense.media.orientation import WHOLE_IMAGE, Region, compute_pixel_bounds

if TYPE_CHECKING:  # the capture worker imports this module, and does not load NumPy
    import numpy as np
    from numpy.typing import NDArray

# Pixel formats whose first plane is 8-bit luma. Those in the second set always span 0 to 255.
PLANAR_FORMATS = frozenset({"yuv420p", "yuv422p", "yuv444p", "yuv411p", "nv12", "nv21"})
FULL_RANGE_PLANAR_FORMATS = frozenset({"yuvj420p", "yuvj422p", "yuvj444p", "gray"})


class FrameConverter:
    """Converts and resizes the frames of one stream, reusing its scaler context."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def convert_to_plane(self, frame: av.VideoFrame, width: int, height: int) -> LumaPlane:
        """The result shares the memory of `frame`, if that needs no conversion."""
        pixel_format = frame.format.name
        is_limited_range = pixel_format in PLANAR_FORMATS and frame.color_range != ColorRange.JPEG
        has_luma_plane = pixel_format in PLANAR_FORMATS or pixel_format in FULL_RANGE_PLANAR_FORMATS
        if (width, height) != (frame.width, frame.height) or not has_luma_plane:
            frame, is_limited_range = self._reformat_frame(frame, width, height, "gray"), False
        plane = frame.planes[0]
        if plane.line_size < 0:  # bottom-up row order
            plane, is_limited_range = self._reformat_frame(frame, width, height, "yuvj420p").planes[0], False
        return LumaPlane(memoryview(plane), width, height, plane.line_size, is_limited_range)

    def convert_to_luma(self, frame: av.VideoFrame, width: int, height: int) -> Luma:
        return self.convert_to_plane(frame, width, height).to_array()

    def convert_to_bgr(self, frame: av.VideoFrame, width: int, height: int) -> "NDArray[np.uint8]":
        return cast(
            "NDArray[np.uint8]", self._reformat_frame(frame, width, height, "bgr24").to_ndarray().copy()
        )

    def _reformat_frame(
        self, frame: av.VideoFrame, width: int, height: int, pixel_format: str
    ) -> av.VideoFrame:
        return self._reformatter.reformat(
            frame, width, height, pixel_format, interpolation="AREA", dst_color_range="JPEG", threads=1
        )


class FrameCropper:
    """Crops the frames of one stream to `region`, at their own resolution and in their own pixel format."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._graphs: dict[tuple[int, int, str], av.filter.Graph] = {}  # holds that of the latest format

    def crop_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._region == WHOLE_IMAGE:
            return frame
        if (key := (frame.width, frame.height, frame.format.name)) not in self._graphs:
            self._graphs = {key: self._build_graph(frame)}
        self._graphs[key].vpush(frame)
        return self._graphs[key].vpull()

    def _build_graph(self, frame: av.VideoFrame) -> "av.filter.Graph":
        left, top, width, height = compute_pixel_bounds(self._region, frame.width, frame.height)
        graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add(
                "buffer",
                video_size=f"{frame.width}x{frame.height}",
                pix_fmt=frame.format.name,
                time_base="1/1",
            ),
            graph.add("crop", f"{width}:{height}:{left}:{top}:exact=1"),
            graph.add("copy"),  # `crop` only offsets the pointers, so its last row would overrun the buffer
            graph.add("buffersink"),
        ).configure()
        return graph
