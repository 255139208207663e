cimport cython
from emosense.models.detection.geometry cimport Detection

@cython.final
cdef class FrameNetwork:
    cdef object _model
    cdef list[float] _output_scales
    @cython.locals(outputs=tuple, mouth_x=double, mouth_y=double)
    cdef object measure_face(self, image, Detection face, thumbnail)
