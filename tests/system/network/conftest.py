from contextlib import ExitStack, closing

import pytest

from tests.support.fake_camera import write_clip
from tests.support.rtsp import RtspServer
from tests.support.synthetic_faces import make_expression_face, make_neutral_face
from tests.support.synthetic_video import synthesize_clip


@pytest.fixture(scope="session")
def expression_clip(tmp_path_factory):
    """A synthetic clip: neutral, happy, neutral, surprise, then no face."""
    segments = (
        (make_neutral_face(4), 2),
        (make_expression_face("happy", 4), 2),
        (make_neutral_face(4), 2),
        (make_expression_face("surprise", 4), 2),
        (None, 3),
    )
    frames = ((frame, 1 / 15) for frame in synthesize_clip(*segments))
    return write_clip(tmp_path_factory.mktemp("clip") / "expressions.avi", *frames)


@pytest.fixture
def start_rtsp_server(tmp_path, expression_clip):
    with ExitStack() as stack:

        def start_server(clip=expression_clip, **options):
            return stack.enter_context(closing(RtspServer(tmp_path / "rtsp", clip, **options))).start()

        yield start_server
