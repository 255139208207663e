from collections import Counter
from datetime import datetime

from emosense.appliance.service.durations import Durations
from emosense.appliance.service.history import History

HOUR_SECONDS = 3600


def add_frames(history, start, end, labels):
    """Add one frame a second from the timestamp `start` to `end`, with a face for each of `labels`."""
    for timestamp in range(start, end):
        history.add_durations(timestamp, Durations(1, bool(labels), Counter(labels)))


def test_timeline_distinguishes_an_empty_scene_from_no_frames():
    history = History()
    add_frames(history, 0, 3420, ["neutral"])
    add_frames(history, 3420, 3480, [])
    add_frames(history, 3540, 3570, ["happy", "happy", "wink"])
    timeline = history.build_timeline(3599, 60, ["neutral", "happy", "sad"])
    assert timeline["step"] == 60
    assert {label: series[-4:] for label, series in timeline["labels"].items()} == {
        "neutral": [60, 0, 0, 0],
        "happy": [0, 0, 0, 60],
        "sad": [0, 0, 0, 0],
        "wink": [0, 0, 0, 30],
    }
    assert timeline["unwatched"] == [0] * 58 + [60, 25]
    assert sum(history.build_timeline(3599, 5, [])["labels"]["neutral"]) == 120


def test_timeline_has_no_gaps_between_slow_frames():
    history = History()
    for timestamp in range(0, 613, 12):
        history.add_durations(timestamp, Durations(12, 0, {}))
    assert not any(history.build_timeline(612, 5, [])["unwatched"])


def test_timeline_expires_after_an_hour_but_day_counters_remain():
    history = History(lambda: datetime(2027, 1, 2, 12))
    add_frames(history, 0, 60, ["sad"])
    add_frames(history, 60, 2 * HOUR_SECONDS, [])
    assert history.build_timeline(2 * HOUR_SECONDS, 60, [])["labels"] == {}
    today = history.summarize_day()
    assert (today["seconds"], today["watched"], today["occupied"]) == ({"sad": 60}, 2 * HOUR_SECONDS, 60)


def test_midnight_resets_day_counters_but_not_the_timeline():
    clock = [datetime(2027, 1, 2, 23, 59)]
    history = History(lambda: clock[0])
    add_frames(history, 0, 10, ["happy"])
    history.add_event("happy")
    assert history.summarize_day()["events"] == {"happy": 1}
    clock[0] = datetime(2027, 1, 3)
    assert (history.summarize_day()["events"], history.summarize_day()["seconds"]) == ({}, {})
    assert sum(history.build_timeline(10, 5, [])["labels"]["happy"]) == 10
