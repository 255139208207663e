cimport cython

cdef double CLOSED_APERTURE, MIN_OPEN_APERTURE, OPEN_APERTURE_TIME_CONSTANT_SECONDS, OPEN_LOGIT, CLOSED_LOGIT
cdef double BOWED_PITCH_DEGREES, LOGIT_PER_BOWED_DEGREE, FULL_SMILE_LOGIT, CLOSED_CUE, REOPENED_CUE
cdef double BLINK_DROP, REOPENED_DROP, BLINK_DROP_PER_NOISE, NOISE_TIME_CONSTANT_SECONDS, MAX_OPEN_DROP
cdef double LONG_BLINK_SECONDS, WINK_SECONDS, MAX_DOUBLE_BLINK_SECONDS, FRAME_JITTER_SECONDS
cdef double FULL_BLINK_CUE, MIN_WINK_LOGIT_DIFFERENCE, MAX_HELD_BOW_DEGREES, OPEN_PITCH_DEGREES_PER_SECOND

@cython.final
cdef class _Eye:
    cdef double drop, cue, _open_aperture, _open_seconds
    cdef bint is_closed, is_open
    cdef void update(self, double logit, double aperture, double interval_seconds)

@cython.final
cdef class EyeGestureDetector:
    cdef _Eye _left, _right
    cdef object _blink_started_at, _held_gesture
    cdef double _pitch, _open_pitch, _last_drop, _drop_noise, _full_blink_ended_at, _held_since
    cdef bint _is_asymmetric, _is_full_blink, _is_hold_reported
    @cython.locals(penalty=double, left_logit=double, right_logit=double, image_left=_Eye, image_right=_Eye)
    cdef void update_cues(self, measurement, double smile_cue, double interval_seconds, bint is_mirrored)
    @cython.locals(hold_seconds=double, is_speech=bint, is_due=bint, is_looking_down=bint)
    cdef list detect_gestures(self, double timestamp, double interval_seconds, bint is_speaking, bint may_be_speaking)
    cdef list _detect_blinks(self, double timestamp, double interval_seconds, bint is_speaking)
