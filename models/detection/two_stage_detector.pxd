cimport cython
from libc cimport math
from emosense.models.detection.detection_set cimport DetectionSet
from emosense.models.detection.geometry cimport Detection, RotatedBox
from emosense.models.detection.tile_scheduler cimport TileScheduler
from emosense.models.detection.verifier cimport Verifier

cdef double REFINE_THRESHOLD, IMAGE_THRESHOLD, VIDEO_THRESHOLD, TRACKING_THRESHOLD, LOW_WEIGHT_PERIOD_SECONDS
cdef double MIN_NEAR_WEIGHT_WHILE_TRACKING, WEAK_PROPOSAL_WEIGHT, WEAK_PROPOSAL_COST, MIN_WEIGHT_NEAR_HEAD

@cython.final
cdef class TwoStageDetector:
    cdef object _proposer
    cdef Verifier _verifier
    cdef double _min_size, _max_size
    cdef TileScheduler _scheduler
    cdef list _build_levels(self, image)
    cdef list _search_full_image(self, image, DetectionSet detections, double threshold)
    @cython.locals(size=double, weight=double, min_near_size=double)
    cdef void _search_levels(self, image, list levels, DetectionSet detections, double threshold, double max_false_proposals, double min_near_weight=*)
    cdef Detection _verify_proposal(self, image, RotatedBox window, double weight, double threshold)
    cdef void _add_if_valid(self, image, Detection face, DetectionSet detections)
