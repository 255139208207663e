cimport cython
from emosense.appliance.pipeline.swings cimport SwingDetector

cdef double MIN_NOD_DEGREES, MIN_SHAKE_DEGREES, SPEECH_NOD_FACTOR, SPEECH_SHAKE_FACTOR, MAX_SWING_SECONDS
cdef double MAX_DRIFT_DEGREES_PER_SECOND, NOISY_ANGLE_DEGREES
cdef int SINGLE_NOD_SWING_COUNT, SWING_COUNT

@cython.final
cdef class _SwingSeries:
    cdef SwingDetector swings
    cdef object swing_times
    cdef bint is_reported
    cdef double _sampled_at
    cdef bint add_sample(self, double degrees, double min_amplitude, double timestamp)

@cython.final
cdef class HeadGestureDetector:
    cdef object _poses
    cdef _SwingSeries _yaw, _pitch
    cdef object detect_gesture(self, double yaw, double pitch, double timestamp, bint is_speaking)
    cdef bint _accept_series(self, _SwingSeries series, int swing_count)
