cimport cython
from libc cimport math
from emosense.models.detection.geometry cimport Detection, RotatedBox

cdef double MAX_DUPLICATE_OFFSET_RATIO, HEAD_RADIUS_X_RATIO, HEAD_RADIUS_Y_RATIO

cdef bint _is_duplicate(RotatedBox face, RotatedBox window)
cdef bint _is_on_head(RotatedBox face, RotatedBox window)

@cython.final
cdef class DetectionSet:
    cdef list[Detection] _faces
    cdef set _suppressed_indices
    cdef object _spatial_index
    cdef list[Detection] list_faces(self)
    cdef bint has_faces(self)
    cdef bint is_duplicate(self, RotatedBox window)
    cdef bint has_head_at(self, RotatedBox window)
    cdef void add(self, Detection face)
    cdef list _find_neighbors(self, RotatedBox window)
