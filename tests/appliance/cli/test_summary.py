"""`analyze --episodes`, `--summary` and `--report`, and `emosense.summarize`."""

import csv
import io
from pathlib import Path

import pytest

import emosense
from emosense.models.classification.model_file import write_model_file
from emosense.models.loader import load_model
from tests.support.files import (
    invoke_cli,
    make_blank_image,
    make_portrait,
    parse_json_lines,
    save_image,
    write_video,
)

MARKUP_NAME = "=<img src=x onerror=alert(1)>\"&amp;'.avi"
INPUT_NAMES = ["visit.avi", MARKUP_NAME, "cut.avi", "photo.png", "<b>missing.mp4"]
OUTPUT_OPTIONS = ["--episodes", "episodes.csv", "--summary", "summary.csv", "--report", "report.html"]


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """The events of one run with all outputs, whose directory is the working directory of this module."""
    happy, neutral, blank = make_portrait("happy"), make_portrait("neutral"), make_blank_image()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory := tmp_path_factory.mktemp("summary"))
        write_video(directory / "visit.avi", [happy] * 20 + [blank] * 30 + [neutral] * 20)
        Path(write_video(directory / "plain.avi", [happy] * 15)).rename(MARKUP_NAME)
        Path("cut.avi").write_bytes((contents := Path(MARKUP_NAME).read_bytes())[: len(contents) * 2 // 3])
        save_image(directory / "photo.png", happy)
        yield parse_json_lines(
            invoke_cli("analyze", *INPUT_NAMES, "--events", *OUTPUT_OPTIONS, expected_status=1)
        )


def read_table(name):
    return list(csv.DictReader(io.StringIO(Path(name).read_text())))


def test_tables_agree_with_each_other_and_with_events(events):
    episodes, summary = read_table("episodes.csv"), read_table("summary.csv")
    assert [(int(row["face"]), row["emotion"], float(row["start"])) for row in episodes] == [
        (event["face"], event["emotion"], event["seconds"])
        for event in events
        if event["emotion"] not in ("absent", "unsure")
    ]
    assert [(row["source"], row["face"]) for row in summary] == [
        ("visit.avi", "1"),
        ("visit.avi", "2"),
        (f"'{MARKUP_NAME}", "1"),
        ("cut.avi", "1"),
        ("photo.png", "1"),
    ]
    assert [float(row["end"]) for row in summary[:3]] == [2, 7, 1.5]
    for row in summary:
        for label in ("happy", "neutral"):
            durations = [
                float(item["end"]) - float(item["start"])
                for item in episodes
                if (item["source"], item["face"], item["emotion"]) == (row["source"], row["face"], label)
            ]
            assert int(row[f"episodes_{label}"]) == len(durations)
            assert float(row[f"seconds_{label}"]) == pytest.approx(sum(durations))


def test_report_shows_totals_coverage_and_names_as_text(events, browser):
    episodes, requests = read_table("episodes.csv"), []
    with browser.new_page(viewport={"width": 360, "height": 640}) as page:
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url := Path("report.html").absolute().as_uri())
        assert requests == [url] and not page.locator("img, b, script").count()
        assert page.locator("[id^=video-] h2").all_inner_texts() == INPUT_NAMES[:3]
        happy = [float(row["end"]) - float(row["start"]) for row in episodes if row["emotion"] == "happy"]
        totals = page.locator("#totals tr", has_text="happy").locator("td").all_inner_texts()
        assert totals == ["happy", str(len(happy)), f"{sum(happy):.1f}"]
        assert page.locator(".episodes rect").count() == len(episodes) - 1  # an image has no timeline
        assert page.locator("#video-1 .happy rect").first.bounding_box()["width"] > 100
        assert "no face 3." in page.inner_text("#video-1 .coverage")
        assert "Incomplete: truncated after" in page.inner_text("#video-3")
        assert "<b>missing.mp4: No such file" in page.inner_text("#errors")
        assert page.locator("#images td").all_inner_texts() == ["photo.png", "happy"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_api_writes_and_returns_the_same_results(events, tmp_path):
    errors, names = [], {"episodes": "episodes.csv", "summary": "summary.csv", "report": "report.html"}
    paths = {option: tmp_path / name for option, name in names.items()}
    result = emosense.summarize(INPUT_NAMES, on_error=errors.append, **paths)
    assert len(errors) == 2
    assert [path.read_bytes() for path in paths.values()] == [
        Path(name).read_bytes() for name in names.values()
    ]
    assert [str(row["end"]) for row in result.episodes] == [row["end"] for row in read_table("episodes.csv")]
    assert list(result.faces[0]) == list(read_table("summary.csv")[0])
    assert result.faces[2]["source"] == MARKUP_NAME


def test_each_array_is_its_own_source():
    result = emosense.summarize(make_portrait("happy") for _ in range(2))
    assert [(row["source"], row["episodes_happy"]) for row in result.faces] == [(None, 1)] * 2


def test_custom_label_stays_text(events, tmp_path):
    model_file = load_model("fisherface").file
    labels = tuple(f"=<i>{index}" for index in range(len(model_file.labels)))
    write_model_file(model_file._replace(labels=labels), tmp_path / "model.npz")
    options = ["--model", tmp_path / "model.npz", "--every-frame", "--report", tmp_path / "report.html"]
    result = invoke_cli("analyze", "visit.avi", "photo.png", "--episodes", "-", *options)
    assert {row["emotion"][:5] for row in csv.DictReader(io.StringIO(result.stdout))} == {"'=<i>"}
    report = (tmp_path / "report.html").read_text()
    assert "=&lt;i&gt;" in report and "<i>" not in report


def test_outputs_are_kept_if_no_frame_is_read(events):
    original_contents = [Path(name).read_bytes() for name in OUTPUT_OPTIONS[1::2]]
    invoke_cli("analyze", "missing.mp4", *OUTPUT_OPTIONS, expected_status=1)
    assert [Path(name).read_bytes() for name in OUTPUT_OPTIONS[1::2]] == original_contents


@pytest.mark.parametrize(
    "options",
    [
        "--csv a.csv --summary a.csv",
        "--csv - --episodes -",
        "--report -",
        "--report a.png --annotate a.png",
        "--episodes photo.png --force",
    ],
)
def test_conflicting_outputs_are_rejected(events, options):
    assert not invoke_cli("analyze", "photo.png", *options.split(), expected_status=2).stdout
