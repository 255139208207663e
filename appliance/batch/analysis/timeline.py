"""Renders one face's episodes, valence and arousal as HTML rows of inline SVG on a shared time axis."""

from collections.abc import Sequence
from html import escape
from math import ceil, floor

from emosense.appliance.batch.analysis.aggregation import Episode, FaceTotals, group_episodes, sum_seconds
from emosense.appliance.batch.console import pluralize
from emosense.models.classification.labels import LABELS

PLOT_WIDTH = 1000  # SVG units; the browser stretches them to the width of the row
MIN_EPISODE_WIDTH = 1.5
MAX_TICK_COUNT = 6
TICK_STEPS_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


def format_duration(seconds: float) -> str:
    """Return `12.3 s` below one minute, and otherwise `m:ss` or `h:mm:ss`."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{whole_seconds:02}" if hours else f"{minutes}:{whole_seconds:02}"


def render_timeline(face: FaceTotals, labels: Sequence[str]) -> str:
    """`face.seconds` must be positive."""
    groups = group_episodes(face.episodes, labels)
    rows = [_render_episode_row(face, label, episodes) for label, episodes in groups.items() if episodes]
    if means := face.affect.compute_means():
        valences = [item.valence_sum / item.weight for item in face.affect.bins]
        arousals = [item.arousal_sum / item.weight for item in face.affect.bins]
        rows.append(_render_affect_row(face, "valence", valences, means[0]))
        rows.append(_render_affect_row(face, "arousal", arousals, means[1]))
    return f'<div class="timeline">{"".join(rows)}{_render_axis(face)}</div>' if rows else ""


def _convert_to_x(face: FaceTotals, timestamp: float) -> float:
    return (timestamp - face.start) / face.seconds * PLOT_WIDTH


def _render_row(class_name: str, name: str, shapes: str, total: str) -> str:
    """`shapes` are SVG elements with y from -1 to 1. The other arguments are plain text."""
    return (
        f'<div class="row {class_name}"><span class="name">{escape(name)}</span><div class="plot">'
        f'<svg viewBox="0 -1 {PLOT_WIDTH} 2" preserveAspectRatio="none" role="img" '
        f'aria-label="{escape(f"{name}: {total}")}">{shapes}</svg></div>'
        f'<span class="total">{escape(total)}</span></div>'
    )


def _render_episode_row(face: FaceTotals, label: str, episodes: list[Episode]) -> str:
    shapes = []
    for episode in episodes:
        width = max(episode.seconds / face.seconds * PLOT_WIDTH, MIN_EPISODE_WIDTH)
        tooltip = (
            f"{format_duration(episode.start)} to {format_duration(episode.end)}, "
            f"peak confidence {episode.peak_confidence:.2f}"
        )
        shapes.append(
            f'<rect x="{_convert_to_x(face, episode.start):.1f}" y="-1" width="{width:.1f}" height="2">'
            f"<title>{tooltip}</title></rect>"
        )
    total = f"{pluralize(len(episodes), 'episode')}, {format_duration(sum_seconds(episodes))}"
    return _render_row(f"episodes {label if label in LABELS else 'custom'}", label, "".join(shapes), total)


def _render_affect_row(face: FaceTotals, name: str, values: list[float], mean: float) -> str:
    """The line is interrupted where the face has no values for longer than one bin."""
    bins, commands = face.affect.bins, []
    has_gap_before = [
        index in (0, len(bins)) or bins[index].start - bins[index - 1].end > face.affect.bin_seconds
        for index in range(len(bins) + 1)
    ]
    for index, (item, value) in enumerate(zip(bins, values, strict=True)):
        if has_gap_before[index]:
            commands.append(f"M{_convert_to_x(face, item.start):.1f} {-value:.2f}")
        commands.append(f"L{_convert_to_x(face, (item.start + item.end) / 2):.1f} {-value:.2f}")
        if has_gap_before[index + 1]:
            commands.append(f"H{_convert_to_x(face, item.end):.1f}")
    shapes = f'<path class="zero" d="M0 0H{PLOT_WIDTH}"/><path class="line" d="{"".join(commands)}"/>'
    return _render_row("affect", name, shapes, f"mean {mean:+z.2f}")


def _render_axis(face: FaceTotals) -> str:
    min_step = face.seconds / MAX_TICK_COUNT
    step = next((step for step in TICK_STEPS_SECONDS if step >= min_step), ceil(min_step / 3600) * 3600)
    ticks = "".join(
        f'<span style="left:{_convert_to_x(face, index * step) / PLOT_WIDTH:.1%}">'
        f"{format_duration(index * step)}</span>"
        for index in range(ceil(face.start / step), floor(face.end / step) + 1)
    )
    return f'<div class="row"><div class="axis">{ticks}</div></div>'
