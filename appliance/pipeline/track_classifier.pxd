cimport cython
from libc cimport math
from emosense.appliance.pipeline.face_dynamics cimport FaceDynamics
from emosense.appliance.pipeline.neutral_baseline cimport NeutralBaseline
from emosense.appliance.pipeline.smoothing cimport LabelSmoother
from emosense.models.detection.geometry cimport Detection

cdef double THUMBNAIL_CHANGE_THRESHOLD, MAX_PREDICTION_WEIGHT_SECONDS, LABEL_TIMEOUT_SECONDS, BACKOFF_FACTOR
cdef int BACKOFF_PREDICTION_COUNT

@cython.final
cdef class TrackClassifier:
    cdef object result, last_prediction
    cdef bint provides_attributes
    cdef object _settings, _model, _last_thumbnail, _last_event_label, _raw_label
    cdef FaceDynamics _dynamics
    cdef NeutralBaseline _baseline
    cdef LabelSmoother _smoother
    cdef dict _track_state
    cdef list _cues
    cdef long long _redundant_prediction_count
    cdef double _started_at, _last_predicted_at, _label_confirmed_at, _facing_seconds
    cdef double _steady_interval_seconds, _changing_interval_seconds
    cdef void _reset_model_state(self, model)
    cdef void set_model(self, model)
    cdef void apply_settings(self, settings)
    cdef bint is_prediction_due(self, double now, double max_interval_seconds)
    cdef bint needs_early_prediction(self, thumbnail, double now)
    cdef void add_measurement(self, measurement, double face_size, double now, bint is_mirrored)
    cdef object predict(self, image, Detection detection, double now)
    cdef void add_prediction(self, prediction, image, Detection detection, thumbnail, double now, double frame_interval_seconds)
    cdef object mark_detected(self, track_id, Detection detection, distance_m, double now, double frame_interval_seconds)
    cdef object mark_missed(self, double now)
    cdef object end_track(self)
    cdef object _expire_label(self, track_id, double confidence, double now)
    cdef object _emit_label(self, track_id, label, double confidence)
