"""Renders the report of `analyze`: one HTML document with no scripts and no external resources."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

from emosense.appliance.batch.analysis.aggregation import (
    Aggregator,
    FaceTotals,
    SourceTotals,
    group_episodes,
    sum_seconds,
)
from emosense.appliance.batch.analysis.timeline import format_duration, render_timeline
from emosense.appliance.batch.console import pluralize
from emosense.appliance.batch.reports.document import render_document
from emosense.appliance.batch.table_formatting import format_html_table, format_percent
from emosense.models.classification.labels import UNSURE

STYLESHEET_PATH = Path(__file__).with_name("report.css")
UNDETECTED_REASON = "not detected"
MIN_LISTED_SECONDS = 0.05  # less would be shown as 0.0 s
INTRODUCTION = (
    "These are visible expressions, not feelings. An episode lasts from the event that names its label until "
    "that face's next event, or until the face was last detected. A frame is classified if a face in it has "
    "a label. Valence and arousal, from -1 to 1, are how pleasant and how animated the expression looks."
)


def render_report(aggregator: Aggregator, labels: Sequence[str]) -> str:
    videos = [source for source in aggregator.sources if source.seconds]
    images = [source for source in aggregator.sources if not source.seconds]
    counts = [pluralize(len(items), noun) for items, noun in ((videos, "video"), (images, "image")) if items]
    sections = [f'<p class="note">{INTRODUCTION}</p>']
    if aggregator.errors:
        items = "".join(f"<li>{escape(message)}</li>" for message in aggregator.errors)
        sections.append(f'<section id="errors" class="error"><h2>Errors</h2><ul>{items}</ul></section>')
    sections.append(_render_label_totals(aggregator.sources, labels))
    if len(videos) > 1:
        sections.append(_render_video_index(videos))
    for index, video in enumerate(videos, 1):
        sections += [f'<section id="video-{index}">', *_render_video(video, labels), "</section>"]
    if images:
        sections.append(_render_images(images))
    return render_document(f"Expressions in {' and '.join(counts)}", STYLESHEET_PATH.read_text(), sections)


def _render_label_totals(sources: list[SourceTotals], labels: Sequence[str]) -> str:
    groups = group_episodes((episode for source in sources for episode in source.list_episodes()), labels)
    rows = [
        [label, f"{len(episodes):,}", f"{sum_seconds(episodes):,.1f}"]
        for label, episodes in groups.items()
        if episodes
    ]
    table = format_html_table([["Expression", "Episodes", "Seconds"], *rows])
    return f'<section id="totals"><h2>Totals</h2>{table if rows else "<p>No episodes.</p>"}</section>'


def _render_video_index(videos: list[SourceTotals]) -> str:
    headings = ("Video", "Duration", "Faces", "Classified", "Main reason for the rest")
    rows = []
    for index, video in enumerate(videos, 1):
        cells = (
            f'<a href="#video-{index}">{escape(video.name or "")}</a>',
            format_duration(video.seconds) + (" (incomplete)" if video.error else ""),
            len(video.faces),
            format_percent(video.coverage.classified_seconds / video.seconds),
            next(iter(_rank_reasons(video.coverage.seconds_by_reason)), ""),
        )
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    header = f"<tr>{''.join(f'<th>{heading}</th>' for heading in headings)}</tr>"
    return f'<section id="videos"><h2>Videos</h2><table>{header}{"".join(rows)}</table></section>'


def _render_video(video: SourceTotals, labels: Sequence[str]) -> Iterator[str]:
    yield f"<h2>{escape(video.name or '')}</h2>"
    if video.error:
        yield f'<p class="error">Incomplete: {escape(video.error)}.</p>'
    coverage = _describe_coverage(
        video.seconds, video.coverage.classified_seconds, video.coverage.seconds_by_reason
    )
    size = f"{format_duration(video.seconds)}, {pluralize(video.frame_count, 'frame')}"
    yield f'<p class="coverage">{size}, {pluralize(len(video.faces), "face")}. {coverage}</p>'
    for face in video.faces.values():
        yield f"<h3>Face {face.face_id}</h3>"
        if face.seconds:
            yield f'<p class="note">{_describe_face(face)}</p>{render_timeline(face, labels)}'


def _describe_face(face: FaceTotals) -> str:
    classified_seconds, seconds_by_reason = face.coverage.classified_seconds, face.coverage.seconds_by_reason
    undetected_seconds = face.seconds - classified_seconds - sum(seconds_by_reason.values())
    coverage = _describe_coverage(
        face.seconds, classified_seconds, {**seconds_by_reason, UNDETECTED_REASON: undetected_seconds}
    )
    speech = f" Speaking for {format_duration(face.speaking_seconds)}." if face.speaking_seconds else ""
    return f"In view from {format_duration(face.start)} to {format_duration(face.end)}. {coverage}{speech}"


def _describe_coverage(
    total_seconds: float, classified_seconds: float, seconds_by_reason: Mapping[str, float]
) -> str:
    reasons = ", ".join(
        f"{reason} {format_duration(seconds)}" for reason, seconds in _rank_reasons(seconds_by_reason).items()
    )
    classified = f"Classified: {format_percent(classified_seconds / total_seconds)}."
    return f"{classified} Not classified: {reasons}." if reasons else classified


def _rank_reasons(seconds_by_reason: Mapping[str, float]) -> dict[str, float]:
    """Return the reasons that lasted at least MIN_LISTED_SECONDS, longest first."""
    ranked = sorted(seconds_by_reason.items(), key=lambda item: -item[1])
    return {reason: seconds for reason, seconds in ranked if seconds >= MIN_LISTED_SECONDS}


def _render_images(images: list[SourceTotals]) -> str:
    rows = [
        [image.name or f"array {index}", ", ".join(map(_describe_image_face, image.faces.values())) or "none"]
        for index, image in enumerate(images)
    ]
    return f'<section id="images"><h2>Images</h2>{format_html_table([["Image", "Faces"], *rows])}</section>'


def _describe_image_face(face: FaceTotals) -> str:
    if face.episodes:
        return face.episodes[0].label
    return f"{UNSURE} ({', '.join(face.coverage.seconds_by_reason)})"
