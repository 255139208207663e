cimport cython
from emosense.appliance.pipeline.swings cimport SwingDetector

cdef double MIN_LIP_SWING, NOISY_POSE_DEGREES, NOISY_LIP_GAP, WINDOW_SECONDS, EARLY_EVIDENCE
cdef int START_SWING_COUNT, CONTINUE_SWING_COUNT

@cython.final
cdef class SpeechDetector:
    cdef readonly bint is_speaking
    cdef readonly double evidence
    cdef SwingDetector _swings
    cdef object _swing_times
    @cython.locals(lip_gap=double, yaw=double, pitch=double)
    cdef void update(self, measurement, double timestamp)
