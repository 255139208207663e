"""The episode table, the summary table and the report of `analyze`, all from one `Aggregator`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from emosense.appliance.batch.analysis.aggregation import (
    TIME_DECIMALS,
    Aggregator,
    FaceTotals,
    group_episodes,
    sum_seconds,
)
from emosense.appliance.batch.analysis.rows import (
    EPISODE_COLUMNS,
    STDOUT_PATH,
    CsvWriter,
    Row,
    get_summary_columns,
    open_csv,
)
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.common.errors import UsageError
from emosense.common.files import write_atomically

AFFECT_DECIMALS = 3


class SummaryPaths(NamedTuple):
    """Each field is named after its option."""

    episodes: Path | None
    summary: Path | None
    report: Path | None

    def reserve_paths(self, validator: OutputPathValidator) -> None:
        if self.report == STDOUT_PATH:
            raise UsageError("--report requires a file path; only a table can be printed with -")
        for option, path in self._asdict().items():
            if path:
                validator.reserve_path(path, "report" if option == "report" else "table", f"--{option}")


def iter_episode_rows(aggregator: Aggregator) -> Iterator[Row]:
    for source in aggregator.sources:
        for episode in source.list_episodes():
            cells = episode.face_id, episode.label, episode.start, episode.end, episode.peak_confidence
            yield dict(zip(EPISODE_COLUMNS, (source.name, *cells), strict=True))


def iter_summary_rows(aggregator: Aggregator, labels: Sequence[str]) -> Iterator[Row]:
    template = dict.fromkeys(get_summary_columns(labels))
    for source in aggregator.sources:
        for face in source.faces.values():
            yield template | {"source": source.name} | _get_summary_cells(face, labels)


def _get_summary_cells(face: FaceTotals, labels: Sequence[str]) -> Row:
    groups = group_episodes(face.episodes, labels)
    cells: Row = {
        "face": face.face_id,
        "seconds": round(face.seconds, TIME_DECIMALS),
        **{f"seconds_{label}": sum_seconds(episodes) for label, episodes in groups.items()},
        "seconds_unsure": abs(round(face.seconds - sum_seconds(face.episodes), TIME_DECIMALS)),
        "episodes": len(face.episodes),
        **{f"episodes_{label}": len(episodes) for label, episodes in groups.items()},
        "start": face.start,
        "end": face.end,
        "classified_seconds": round(face.coverage.classified_seconds, TIME_DECIMALS),
    }
    if means := face.affect.compute_means():
        cells["mean_valence"], cells["mean_arousal"] = (round(mean, AFFECT_DECIMALS) for mean in means)
    if face.speaking_seconds is not None:
        cells["speaking_seconds"] = round(face.speaking_seconds, TIME_DECIMALS)
    return cells


def write_summary_outputs(aggregator: Aggregator, labels: Sequence[str], paths: SummaryPaths) -> None:
    """Write each output that has a path. Write none if no frame was read, so earlier results are kept."""
    if not aggregator.sources:
        return
    for path, columns, rows in (
        (paths.episodes, EPISODE_COLUMNS, iter_episode_rows(aggregator)),
        (paths.summary, get_summary_columns(labels), iter_summary_rows(aggregator, labels)),
    ):
        if path:
            with open_csv(path) as file:
                CsvWriter(file, columns).write_rows(rows)
    if paths.report:
        from emosense.appliance.batch.analysis.report import render_report

        write_atomically(paths.report, render_report(aggregator, labels).encode())
