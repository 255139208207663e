cimport cython
from emosense.appliance.pipeline.eye_gestures cimport EyeGestureDetector
from emosense.appliance.pipeline.head_gestures cimport HeadGestureDetector
from emosense.appliance.pipeline.speech cimport SpeechDetector

cdef double MAX_INTERVAL_SECONDS, SPEECH_PAUSE_SECONDS

@cython.final
cdef class FaceDynamics:
    cdef readonly SpeechDetector speech
    cdef readonly list eye_cues, gestures
    cdef EyeGestureDetector _eyes
    cdef HeadGestureDetector _head
    cdef double _measured_at, _maybe_speaking_until
    @cython.locals(interval_seconds=double, may_be_speaking=bint)
    cpdef void update(self, measurement, double face_size, double smile_cue, double timestamp, bint is_mirrored)
