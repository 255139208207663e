cimport cython
from libc cimport math
from emosense.models.detection.geometry cimport Detection, RotatedBox

@cython.final
cdef class Verifier:
    cdef object _network
    cdef double _logit_scale, _regression_scale
    @cython.locals(outputs=tuple, x=double, y=double, index=Py_ssize_t)
    cpdef Detection score_window(self, image, RotatedBox window, double min_logit)
    cpdef Detection refine_detection(self, image, RotatedBox window, double min_logit, double tolerance=*, int max_iterations=*)
    cdef Detection _align_in_box(self, image, Detection initial, tuple zooms)
