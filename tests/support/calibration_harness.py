"""A service that receives frames of synthetic faces, with timestamps at 10 frames per second."""

from itertools import count, cycle, islice

from tests.support.config_factory import make_config_layers
from tests.support.files import make_portrait
from tests.support.service_harness import ServiceHarness
from tests.support.synthetic_faces import make_expression_face, make_neutral_face
from tests.support.synthetic_video import synthesize_clip

FPS = 10


def make_expression_frames(expression, person=2):
    """Return one second of frames. `gasp` is a drawn open mouth, which is none of the model's labels."""
    if expression == "gasp":
        face = make_portrait("gasp")[30:190, 85:245]
    elif expression == "neutral":
        face = make_neutral_face(person)
    else:
        face = make_expression_face(expression, person)
    return synthesize_clip((face, 1), fps=FPS)


class CalibrationHarness(ServiceHarness):
    def __init__(self, model="default"):
        super().__init__(make_config_layers(model={"name": str(model)}))
        self.calibration, self._frame_indices = self.service.calibration, count()

    def process_frames(self, frames, duration_seconds=2):
        """Repeat `frames` for `duration_seconds` of frame time, and return the last FrameResult."""
        for pixels in islice(cycle(frames), round(duration_seconds * FPS)):
            result = self.process_image(pixels, next(self._frame_indices) / FPS)
        return result

    def classify_expression(self, expression, person=2):
        return self.process_frames(make_expression_frames(expression, person)).faces[0].emotion

    def record_label(self, label, expression, person=2, client=""):
        """Record frames of `expression` under `label`, and return the calibration status."""
        self.calibration.start_recording(label, 1, client)
        self.process_frames(make_expression_frames(expression, person), 2.2)
        status = self.snapshot.calibration
        assert not status["recording"], status
        return status

    def run_calibration(self, *labels, person=2, confirmed=False, **expressions_by_label):
        """Record `labels` with their own expressions, then `expressions_by_label`; return the status."""
        for label, expression in ({label: label for label in labels} | expressions_by_label).items():
            self.record_label(label, expression, person)
        return self.calibration.finish_session(confirmed=confirmed)
