cimport cython
from libc cimport math

cdef double MIN_LABEL_SCORE, INITIAL_HOLD_FRACTION, UNCLASSIFIABLE_PROBABILITY, INSTABILITY_THRESHOLD

@cython.locals(threshold=double)
cpdef list compute_smoothed_thresholds(model, double baseline_weight)

@cython.final
cdef class LabelSmoother:
    cdef readonly dict scores
    cdef readonly object label, reason
    cdef readonly bint is_unstable
    cdef object _labels, _selected_label
    cdef list[float] _state, _decay_rates
    cdef double _started_at, _selected_at, _hold_seconds
    cdef bint _is_enabled
    cdef void apply_settings(self, settings)
    @cython.locals(index=Py_ssize_t, unclassifiable=double, decay_rate=double, max_error=double, hold_seconds=double)
    @cython.locals(sample=list, probability=double, error=double)
    cpdef void add(self, list[float] scores, thresholds, quality_issue, double now, double weight_seconds)
