# The kernels' C types, and the constants that the vectoriser needs at compile time.
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

cdef extern from *:
    """
    #ifdef __x86_64__
    #define CPU_HAS_AVX2 __builtin_cpu_supports("avx2")
    #else
    #define CPU_HAS_AVX2 0
    #endif
    #ifdef __AVX2__
    #define LANE_COUNT 16
    #else
    #define LANE_COUNT 8
    #endif
    """
    bint CPU_HAS_AVX2
    enum: LANE_COUNT  # 16-bit values in a vector
    ctypedef short* RestrictShortPointer "short *__restrict"  # removes a loop's aliasing checks

cdef enum:
    TILE_SIDE = 184  # in resampled pixels
    ROW_STRIDE = 240  # table entries per row: TILE_SIDE, plus padding for inactive lanes
    RUN_BLOCK_SIZE = 24  # runs whose table rows fit the L1 cache together
    WARP_LANE_COUNT = 8  # sample positions that are computed together
    WARP_SEGMENT_LENGTH = 64  # the most samples of one row that are located at a time
    WARP_BATCH_SIZE = 512  # samples that are interpolated together

ctypedef Py_ssize_t Index
ctypedef const unsigned char[:, ::1] Pixels
ctypedef unsigned char[:, ::1] MutablePixels
ctypedef signed char[:, ::1] MutableInt8Matrix
ctypedef int[:, ::1] Int32Matrix
ctypedef unsigned int[:, ::1] Uint32Matrix
ctypedef Py_ssize_t[::1] IndexVector
ctypedef double[:, ::1] DoubleMatrix
ctypedef Py_ssize_t[:, ::1] IndexMatrix

ctypedef fused Position:  # 16.16 fixed point
    int
    long long

cdef struct Matrix:
    void* data
    Index row_count
    Index column_count

cdef struct RankedHit:
    double x
    double y
    double side
    double score
    Index rank  # by descending score

cdef struct SampleBatch:
    Index count
    int offsets[WARP_BATCH_SIZE + WARP_LANE_COUNT]  # of each sample's upper left pixel
    unsigned short x_weights[WARP_BATCH_SIZE + WARP_LANE_COUNT]  # of the pixel to its right, in 256ths
    unsigned short y_weights[WARP_BATCH_SIZE + WARP_LANE_COUNT]

# Returns the memory of a C-contiguous array whose items have the `struct` module's `type_code`. A vector is
# one row. The caller keeps `array` alive. A typed memoryview costs more than a kernel's work on a small patch.
cdef inline Matrix view_matrix(object array, char type_code, int dimension_count, bint is_writable):
    cdef Py_buffer view
    cdef Matrix matrix
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (PyBUF_WRITABLE if is_writable else 0))
    cdef bint is_valid = view.ndim == dimension_count and view.format[0] == type_code and view.format[1] == 0
    if is_valid:
        matrix = Matrix(view.buf, view.shape[0] if view.ndim == 2 else 1, view.shape[view.ndim - 1])
    PyBuffer_Release(&view)
    if not is_valid:
        raise ValueError(f"expected an array of {dimension_count} dimensions with type code {type_code:c}")
    return matrix
