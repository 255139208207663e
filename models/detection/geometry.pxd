cimport cython
from libc cimport math

@cython.final
@cython.freelist(8)
cdef class RotatedBox:
    cdef readonly double x, y, size, roll
    cpdef tuple to_image_point(self, double u, double v)
    cpdef RotatedBox scale_size(self, double factor)

@cython.final
@cython.no_gc
cdef class Detection:
    cdef readonly RotatedBox rotated_box
    cdef readonly tuple box, landmarks
    cdef readonly double yaw, score
    cdef readonly bint aligned
    cdef dict _get_fields(self)
    cpdef Detection move_to(self, double x, double y)
