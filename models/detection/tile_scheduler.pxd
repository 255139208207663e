cimport cython

cdef double FAR_TRACKING_INTERVAL_SECONDS, TICK_SECONDS, MAX_AGE_SECONDS

cdef int _to_ticks(double duration_seconds)

@cython.final
cdef class _TileJob:
    cdef double scale
    cdef tuple tile
    cdef bint is_near
    cdef int due_tick, full_scan_due_tick, last_scan_tick

@cython.final
cdef class TileScheduler:
    cdef object _width, _height, _reference_cells, _change_ticks
    cdef double _start_timestamp, _last_timestamp
    cdef int _tick, _last_change_tick
    cdef list[_TileJob] _jobs
    cdef bint is_continuation(self, image, double timestamp)
    @cython.locals(tick=int, period=int, pass_period=int, body_period=int, near_period=int, far_period=int)
    cpdef list take_due_tiles(self, image, double timestamp, tracked_boxes=*)
    cdef void _detect_changes(self, image, int tick, ignored_boxes)
    @cython.locals(x=int, y=int, width=int, height=int, left=int, top=int, right=int, bottom=int)
    @cython.locals(inset=int, padding=int, cells_per_pixel=double)
    cdef tuple _find_changed_region(self, _TileJob job)
