cimport cython
from libc cimport math

cdef double WARM_UP_SECONDS, AVERAGING_WINDOW_SECONDS, MIN_NEUTRAL_SCORE, MAX_NEUTRAL_CUE, ZERO_WEIGHT_POSE_DEGREES

@cython.final
cdef class NeutralBaseline:
    cdef readonly bint is_initializing
    cdef object _labels, _neutral_index
    cdef list[float] _mean
    cdef double _mean_odds, _accumulated_seconds
    cdef Py_ssize_t _relative_offset
    @cython.locals(scores=list[float], corrected=list[float], absolute=list[float], relative=list[float])
    @cython.locals(yaw=double, pitch=double, neutral_score=double, adapter_weight=double, weight=double, is_neutral=bint)
    cpdef tuple adjust_prediction(self, prediction, double weight_seconds)
    cdef void _update_mean(self, list[float] sample, double odds, double weight_seconds)
