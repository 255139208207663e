cimport cython
from libc cimport math
from emosense.appliance.pipeline.track_classifier cimport TrackClassifier
from emosense.models.detection.geometry cimport Detection, RotatedBox

cdef double VELOCITY_TIME_CONSTANT_SECONDS, MAX_EXTRAPOLATION_SECONDS, MAX_TEMPLATE_DISTANCE
cdef double MATCH_GATE, MATCH_GATE_GROWTH_PER_SECOND, STATIONARY_MATCH_PENALTY
cdef double JUMP_FACTOR, INITIAL_MEAN_CHANGE, MEAN_CHANGE_TIME_CONSTANT_SECONDS
cdef double DISTANCE_PER_MOTION_LEVEL, DISTANCE_PER_SPEED, MAX_COMPARABLE_YAW, MIN_COMPARABLE_LOGIT

@cython.final
cdef class Track:
    cdef object id, thumbnail
    cdef Detection detection
    cdef TrackClassifier classifier
    cdef double last_detected_at, _velocity_x, _velocity_y, _mean_change
    cdef RotatedBox predict_box(self, double timestamp)
    @cython.locals(dx=double, dy=double, distance=double)
    cdef tuple track_by_template(self, image, RotatedBox predicted_box)
    @cython.locals(change=double, appearance_distance=double)
    cdef double update(self, Detection detection, thumbnail, double timestamp)
    cdef object find_candidates(self, spatial_index, double timestamp)
    cdef double compute_match_cost(self, Detection detection, double timestamp)
    cdef double _compute_gate(self, double timestamp)

cdef bint _is_comparable(Detection detection)
@cython.locals(track=Track, cost=double)
cpdef list match_tracks(list tracks, list detections, list thumbnails, double timestamp)
@cython.locals(track=Track, cost=double)
cdef list _add_appearance_costs(list candidates, list thumbnails)
