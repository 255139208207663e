cimport cython
from libc cimport math
from emosense.appliance.pipeline.track_classifier cimport TrackClassifier
from emosense.appliance.pipeline.tracking cimport Track
from emosense.models.classification.frame_network cimport FrameNetwork
from emosense.models.detection.geometry cimport Detection, RotatedBox

cdef double FACE_SIZE_METRES

cdef object _compute_timing(double started_at, double detected_at, double aligned_at, double classified_at)

cdef class Pipeline:
    cdef public object model
    cdef public double max_prediction_interval_seconds, field_of_view_degrees
    cdef bint _cropped, _is_mirrored
    cdef object _detector, _detector_settings, _smoothing_settings, _track_ids
    cdef FrameNetwork _frame_network
    cdef list[Track] _tracks
    cdef double _gap_seconds, _timestamp
    @cython.locals(track=Track, detection=Detection, previous_timestamp=double, now=double)
    cpdef process_frame(self, pixels, double timestamp)
    @cython.locals(detection=Detection)
    cdef object _predict_location(self, Track track, image, dict thumbnail_cache)
    cdef Track _update_track(self, Track track, image, Detection detection, thumbnail, double interval_seconds, list transitions)
    cdef FrameNetwork _get_frame_network(self)
    cdef Track _start_track(self, Detection detection, thumbnail)
    cdef object _end_track(self, Track track)
    cdef bint _is_reportable(self, prediction)
    cdef object _estimate_distance(self, image, Detection detection)
    cdef object _make_image_result(self, face_id, prediction, image, Detection detection)
