"""Renders an evaluation report as a self-contained HTML document with plots."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from emosense.appliance.batch.analysis.inputs import format_path
from emosense.appliance.batch.console import pluralize
from emosense.appliance.batch.reports.document import render_document
from emosense.appliance.batch.reports.metrics import Evaluation, ReportMetadata
from emosense.appliance.batch.reports.text import make_confusion_table, make_label_table, make_summary_rows
from emosense.appliance.batch.table_formatting import format_html_table
from emosense.models.classification.labels import ABSENT

STYLESHEET = """
body { font: 16px system-ui, sans-serif; margin: 2em auto; max-width: 52em; padding: 0 1em }
h1 { font-size: 1.5em } h1, p, li { overflow-wrap: anywhere } img { max-width: 100% }
table { border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto }
th, td { padding: .25em .7em; text-align: right; border-bottom: 1px solid #ddd }
td { white-space: nowrap }
th, td:first-child { white-space: normal; overflow-wrap: break-word; max-width: 9em }
th:first-child, td:first-child { text-align: left; position: sticky; left: 0; background: #fff }
"""
ABSENT_COLUMN_NOTE = f"The column {ABSENT} counts examples in which no face was found. They count as wrong."
MAX_PLOT_LABEL_LENGTH = 20  # characters; the tables show the full label
MAX_LISTED_INPUTS = 100  # of the skipped inputs


def render_html_report(report: Evaluation, metadata: ReportMetadata) -> str:
    title = format_path(f"{metadata.model} on {metadata.dataset_path}")
    absent_note = ABSENT_COLUMN_NOTE if report.no_face else ""
    # Labels are user input: they are not parsed as TeX, and stay SVG text so that the browser's fonts apply.
    with matplotlib.rc_context(
        {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "emosense"}
    ):
        sections = [
            f"<p>{escape(metadata.method)} The top score counts, even where the sensor would say unsure.</p>",
            format_html_table([["measure", "value"], *make_summary_rows(report)]),
            "<h2>By label</h2>",
            format_html_table(make_label_table(report)),
            _embed_figure(_plot_label_metrics(report), "Precision, recall and F-measure of each label"),
            "<h2>Confusion</h2>",
            f"<p>A row is a true label, and a column an answer. {absent_note}</p>",
            format_html_table(make_confusion_table(report)),
            _embed_figure(
                _plot_confusion(report), "The share of each true label that was read as each label"
            ),
        ]
        if report.roc:
            sections += ["<h2>ROC</h2>", _embed_figure(_plot_roc(report), "Each label against the others")]
    if metadata.skipped_inputs:
        sections += _render_skipped_inputs(metadata.skipped_inputs)
    return render_document(title, STYLESHEET, sections)


def _render_skipped_inputs(messages: Sequence[str]) -> list[str]:
    items = [f"<li>{escape(format_path(message))}</li>" for message in messages[:MAX_LISTED_INPUTS]]
    if len(messages) > MAX_LISTED_INPUTS:
        items.append(f"<li>and {len(messages) - MAX_LISTED_INPUTS:,} more</li>")
    heading = f"<h2>Left out</h2><p>No figure above counts {pluralize(len(messages), 'input')}:</p>"
    return [heading, "<ul>", *items, "</ul>"]


def _truncate_labels(labels: Iterable[str]) -> list[str]:
    """Elide the middle of long labels, because they often differ only in a prefix or a suffix."""
    half = MAX_PLOT_LABEL_LENGTH // 2
    return [
        label if len(label) <= MAX_PLOT_LABEL_LENGTH else f"{label[:half]}…{label[1 - half :]}"
        for label in labels
    ]


def _embed_figure(figure: Figure, alt_text: str) -> str:
    """Return an `img` element with `figure` as an SVG data URL."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None})
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{alt_text}" src="data:image/svg+xml;base64,{encoded}">'


def _plot_label_metrics(report: Evaluation) -> Figure:
    figure = Figure((5.5, 1 + 0.5 * len(report.per_class)))
    axes, positions = figure.subplots(), np.arange(len(report.per_class))
    series = np.transpose(
        [(metrics.precision, metrics.recall, metrics.f_measure) for metrics in report.per_class.values()]
    )
    for index, (name, values) in enumerate(zip(("precision", "recall", "F-measure"), series, strict=True)):
        axes.barh(positions + (index - 1) * 0.27, values, 0.27, label=name)
    axes.set_yticks(positions, _truncate_labels(report.per_class))
    axes.set_xlim(0, 1)
    axes.invert_yaxis()
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return figure


def _plot_confusion(report: Evaluation) -> Figure:
    counts = np.array([list(row.values()) for row in report.confusion.values()])
    figure = Figure((5.5, 4.4))
    axes = figure.subplots()
    mesh = axes.pcolormesh(counts / counts.sum(1, keepdims=True), cmap="Blues", vmin=0, vmax=1)
    predicted_labels = _truncate_labels(make_confusion_table(report)[0][1:])
    axes.set_xticks(np.arange(counts.shape[1]) + 0.5, predicted_labels, rotation=45, ha="right")
    axes.set_yticks(np.arange(len(counts)) + 0.5, _truncate_labels(report.confusion))
    axes.set(xlabel="read as", ylabel="true label")
    axes.invert_yaxis()
    figure.colorbar(mesh, label="share of the true label")
    return figure


def _plot_roc(report: Evaluation) -> Figure:
    figure = Figure((5.5, 5))
    axes = figure.subplots()
    lines = [axes.plot(*np.transpose(points))[0] for points in report.roc.values()]
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="false accepts", ylabel="true accepts", xlim=(0, 1), ylim=(0, 1.01))
    names, areas = _truncate_labels(report.roc), (report.per_class[label].roc_area for label in report.roc)
    axes.legend(lines, [f"{name} ({area:.3f})" for name, area in zip(names, areas, strict=True)])
    return figure
