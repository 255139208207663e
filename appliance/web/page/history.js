// The timeline and today's summary, polled from /api/history.

import { sendRequest } from "./api.js";
import { bindButtonGroup, getElement, renderKeyedList, setText } from "./dom.js";
import { formatCount, formatDuration, formatPercent, formatTime } from "./format.js";
import { applyLabelStyle, renderLabelBars } from "./labels.js";

const REFRESH_INTERVAL_MILLISECONDS = 5000;
const INACTIVE_LABEL = "not watching";
let spanMinutes = 60;
let nextRefreshAt = 0;

const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);

// `durations` holds the seconds for which a face had `label` in each bucket. Column height is duration / bucketSeconds.
function renderTimelineRow(row, [label, durations], bucketSeconds) {
  const [caption, chart] = row.children;
  const columnWidth = label === INACTIVE_LABEL ? 1 : 0.76;
  const buildColumnPath = (duration, index) => {
    const height = Math.max(Math.min(duration / bucketSeconds, 1), 0.08);
    return duration ? `M${index + (1 - columnWidth) / 2} 1v${-height}h${columnWidth}v${height}z` : "";
  };
  applyLabelStyle(row, label);
  setText(caption, label);
  chart.setAttribute("viewBox", `0 0 ${durations.length} 1`);
  chart.firstElementChild.setAttribute("d", durations.map(buildColumnPath).join(""));
  row.title = chart.ariaLabel = `${label}: ${formatDuration(sumValues(durations))} in the last ${spanMinutes} minutes`;
}

function renderTimeline({ step: bucketSeconds, labels, unwatched: inactiveDurations }) {
  const allSeries = Object.entries(labels);
  if (inactiveDurations.some(Boolean)) allSeries.push([INACTIVE_LABEL, inactiveDurations]);
  renderKeyedList(getElement("timeline"), "timeline-row-template", allSeries, ([label]) => label, (row, series) => {
    renderTimelineRow(row, series, bucketSeconds);
  });
  setText(getElement("timeline-axis").children[0], `${spanMinutes} min ago`);
  setText(getElement("timeline-axis").children[1], `${spanMinutes / 2} min ago`);
}

function renderToday({ since, watched: activeSeconds, occupied: occupiedSeconds, seconds: secondsByLabel, events: eventCounts }) {
  const labelDurations = Object.entries(secondsByLabel).filter(([, duration]) => duration >= 0.5).sort((a, b) => b[1] - a[1]);
  const totalSeconds = sumValues(labelDurations.map(([, duration]) => duration));
  const barList = getElement("today-labels");
  setText(getElement("today-since"), `since ${formatTime(since, "short")}`);
  setText(getElement("today-active-duration"), formatDuration(activeSeconds));
  setText(getElement("today-occupied-duration"), formatDuration(occupiedSeconds));
  setText(getElement("today-events"), sumValues(Object.values(eventCounts)).toLocaleString());
  renderLabelBars(barList, labelDurations.map(([label, duration]) => [label, duration / totalSeconds, formatDuration(duration)]));
  labelDurations.forEach(([label, duration], index) => {
    barList.children[index].title = `${formatPercent(duration / totalSeconds)} of the time, ${formatCount(eventCounts[label] ?? 0, "event")}`;
  });
}

export async function refreshHistory() {
  if (performance.now() < nextRefreshAt) return;
  nextRefreshAt = performance.now() + REFRESH_INTERVAL_MILLISECONDS;
  // An error here implies a lost connection, which connection.js reports.
  const history = await sendRequest(`api/history?minutes=${spanMinutes}`).catch(() => null);
  if (history?.minutes !== spanMinutes) return;
  renderTimeline(history.timeline);
  renderToday(history.today);
}

bindButtonGroup(getElement("timeline-spans"), ({ minutes }) => {
  spanMinutes = Number(minutes);
  nextRefreshAt = 0;
  refreshHistory();
});
