"""The tables of an evaluation report, which the HTML report also uses, and their plain-text rendering."""

from emosense.appliance.batch.reports.metrics import Evaluation
from emosense.appliance.batch.table_formatting import Table, format_percent, format_text_table


def make_summary_rows(report: Evaluation) -> Table:
    """Return [name, value] rows, with no headings."""
    return [
        ["Examples", f"{report.count:,}"],
        ["Accuracy", format_percent(report.accuracy)],
        ["Mean recall", format_percent(report.mean_recall)],
        ["No face found", f"{report.no_face:,}"],
        ["Not unsure", format_percent(report.sure_share)],
        ["Accuracy among those", format_percent(report.sure_accuracy)],
    ]


def make_label_table(report: Evaluation) -> Table:
    rows = [["label", "count", "precision", "recall", "F-measure", "ROC area", "below 5 %"]]
    for label, metrics in report.per_class.items():
        percentages = map(format_percent, (metrics.precision, metrics.recall, metrics.f_measure))
        areas = (
            "-" if area is None else f"{area:.3f}" for area in (metrics.roc_area, metrics.roc_area_below_5)
        )
        rows.append([label, str(metrics.count), *percentages, *areas])
    return rows


def make_confusion_table(report: Evaluation) -> Table:
    rows = [[label, *map(str, counts.values())] for label, counts in report.confusion.items()]
    return [["true \\ read as", *next(iter(report.confusion.values()))], *rows]


def render_text_report(report: Evaluation) -> str:
    tables = [make_summary_rows(report), make_label_table(report), make_confusion_table(report)]
    return "\n\n".join(map(format_text_table, tables))
