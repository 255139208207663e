cimport cython
from libc cimport math

cdef double SPEECH_MOUTH_DISCOUNT, SPEECH_PENALTY_LOGIT, FULL_SUPPORT_CUE

cpdef discount_speech(tuple labels, prediction, attributes, double weight)
@cython.locals(indices=tuple, penalty=double, support=double)
cpdef list penalize_unsupported_labels(tuple labels, list scores, list[float] cues, double weight)
@cython.locals(total=double, value=double, index=Py_ssize_t)
cdef list _add_logits(list[float] scores, list[float] offsets)
