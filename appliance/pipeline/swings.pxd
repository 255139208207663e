cimport cython

@cython.final
cdef class SwingDetector:
    cdef int direction
    cdef double _minimum, _maximum
    cdef void decay_extremes(self, double value, double step)
    cdef bint detect_swing(self, double value, double min_amplitude)
