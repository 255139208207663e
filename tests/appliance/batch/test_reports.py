import base64
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics

from emosense.appliance.batch.reports.html import render_html_report
from emosense.appliance.batch.reports.metrics import EvaluationSample, ReportMetadata, compute_metrics
from emosense.appliance.batch.reports.text import render_text_report
from tests.support.files import invoke_cli, make_blank_image, save_image, write_labelled_dataset

LABELS = ["neutral", "happy", "sad"]


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y_true = rng.choice(3, 400, p=[0.6, 0.3, 0.1])
    scores = (rng.random((400, 3)) + 0.4 * np.eye(3)[y_true]).round(1)  # rounding produces ties
    y_pred = scores.argmax(1)
    samples = [
        EvaluationSample(LABELS[index], dict(zip(LABELS, row, strict=True)))
        for index, row in zip(y_true, scores, strict=True)
    ]
    report = compute_metrics(samples)
    assert report.accuracy == pytest.approx(metrics.accuracy_score(y_true, y_pred))
    assert report.mean_recall == pytest.approx(metrics.balanced_accuracy_score(y_true, y_pred))
    confusion = [list(row.values()) for row in report.confusion.values()]
    assert confusion == metrics.confusion_matrix(y_true, y_pred).tolist()
    expected = np.transpose(metrics.precision_recall_fscore_support(y_true, y_pred, average=None))
    for index, actual in enumerate(report.per_class.values()):
        values = actual.precision, actual.recall, actual.f_measure, actual.count
        assert values == pytest.approx(expected[index])
        assert actual.roc_area == pytest.approx(metrics.roc_auc_score(y_true == index, scores[:, index]))
        # scikit-learn standardizes a partial area so that chance is 0.5.
        standardized = metrics.roc_auc_score(y_true == index, scores[:, index], max_fpr=0.05)
        assert actual.roc_area_below_5 == pytest.approx(0.025 + (2 * standardized - 1) * 0.975)


def test_unsure_predictions_are_scored_and_a_missing_face_is_an_error():
    scores = {"happy": 0.6, "sad": 0.4}
    report = compute_metrics(
        [
            EvaluationSample("happy", scores, True),
            EvaluationSample("happy", scores),
            EvaluationSample("sad", scores, True),
            EvaluationSample("sad"),
        ]
    )
    assert (report.accuracy, report.mean_recall, report.no_face) == (0.5, 0.5, 1)
    assert (report.sure_share, report.sure_accuracy) == (0.5, 0.5)
    assert report.confusion["sad"] == {"happy": 1, "sad": 0, "absent": 1}
    assert re.search(r"Accuracy +50\.0 %", render_text_report(report))


@pytest.mark.parametrize(
    ("top_score", "threshold", "expected"),
    [(0.6, 0.6, True), (0.59, 0.6, False), (0.25, 0.0, True), (0.24, 0.0, False)],
)
def test_confidence_needs_the_threshold_and_the_minimum_score_of_the_pipeline(top_score, threshold, expected):
    model = SimpleNamespace(labels=tuple("abcde"), thresholds=(threshold,) * 5)
    scores = [top_score, *[(1 - top_score) / 4] * 4]
    assert EvaluationSample.from_scores("a", model, scores).is_confident is expected


def test_report_renders_with_one_label_and_no_faces():
    report = compute_metrics([EvaluationSample("happy")])
    assert (report.accuracy, report.sure_accuracy, report.per_class["happy"].roc_area) == (0, None, None)
    assert "absent" in render_text_report(report)


def test_html_report_escapes_user_text():
    label = "<b>$\\bad$ 笑"
    scores = {label: 0.7, "happy": 0.3}
    html = render_html_report(
        compute_metrics([EvaluationSample(label, scores), EvaluationSample("happy", scores)]),
        ReportMetadata("<i>title", Path("dataset"), "Scored.", ["<b>.jpg: truncated"]),
    )
    assert "<b>" not in html and "<i>" not in html and "&lt;b&gt;" in html
    plots = [base64.b64decode(plot).decode() for plot in re.findall(r'base64,([^"]+)', html)]
    assert len(plots) == 3 and all("&lt;b&gt;$\\bad$ 笑" in plot for plot in plots)


def test_html_report_states_its_protocol_and_fits_a_mobile_viewport(tmp_path, browser):
    labels = {"a_very_long_label_" * 3 + "one": "happy", "neutral": "neutral"}
    dataset, path = write_labelled_dataset(tmp_path / "dataset", 4, **labels), tmp_path / "report.html"
    save_image(dataset / "neutral/blank.png", make_blank_image())
    (dataset / "neutral/corrupt.png").write_bytes(b"\x89PNG")
    commands = {
        "Not cross-validated": ("evaluate", dataset),
        "Cross-validated in 2 folds": ("train", dataset, "--out", tmp_path / "model.npz", "--folds", 2),
    }
    for protocol, command in commands.items():
        invoke_cli(*command, "--report", path, "--jobs", 1, expected_status=1)
        with browser.new_page(viewport={"width": 340, "height": 600}, is_mobile=True) as page:
            page.goto(path.as_uri())
            text = page.inner_text("body")
            assert protocol in text and "The column absent" in text and "corrupt.png" in text
            assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_missing_matplotlib_error_includes_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    dataset = write_labelled_dataset(tmp_path / "dataset", 1)
    result = invoke_cli("evaluate", dataset, "--report", tmp_path / "report.html", expected_status=2)
    assert f"{sys.executable} -m pip install matplotlib" in result.stderr
