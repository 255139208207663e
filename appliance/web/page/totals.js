// The persisted totals: a chart of visits by day or by month, and the sums over the charted periods.

import { sendCommand, sendRequest } from "./api.js";
import { bindButtonGroup, getElement, renderKeyedList, setText } from "./dom.js";
import { formatCount, formatDuration } from "./format.js";
import { renderLabelBars } from "./labels.js";

const REFRESH_INTERVAL_MILLISECONDS = 15000;
const COLUMN_COUNTS = { day: 31, month: 12 };
const LABEL_FIELD_PREFIX = "seconds_";
let periodUnit = "day";
let nextRefreshAt = 0;
let lastRetentionDays = null;

// Returns [start, display name] for each charted period, ending with `lastStart` (such as "2027-01").
// The dates are in the daemon's time zone, so they are treated as UTC to avoid any conversion.
function listPeriods(lastStart) {
  const [year, month, day] = lastStart.split("-").map(Number);
  const dateFormat = periodUnit === "day" ? { day: "numeric", month: "short" } : { month: "short", year: "numeric" };
  return Array.from({ length: COLUMN_COUNTS[periodUnit] }, (_, index) => {
    const offset = COLUMN_COUNTS[periodUnit] - 1 - index;
    const date = new Date(periodUnit === "day" ? Date.UTC(year, month - 1, day - offset) : Date.UTC(year, month - 1 - offset));
    return [date.toISOString().slice(0, lastStart.length), date.toLocaleDateString([], { ...dateFormat, timeZone: "UTC" })];
  });
}

function renderTotals(rows) {
  const rowsByStart = new Map(rows.map((row) => [row.start, row]));
  const periods = listPeriods(rows.at(-1).start);
  const chartedRows = periods.map(([start]) => rowsByStart.get(start)).filter(Boolean);
  const sumField = (field) => chartedRows.reduce((sum, row) => sum + row[field], 0);
  const maxVisits = Math.max(...chartedRows.map((row) => row.visits), 1);
  renderKeyedList(getElement("chart"), "column-template", periods, ([start]) => start, (column, [start, periodName]) => {
    const { visits = 0, smiling_visits: smilingVisits = 0, watched_seconds: activeSeconds = 0 } = rowsByStart.get(start) ?? {};
    column.firstElementChild.style.height = `${(visits / maxVisits) * 100}%`;
    column.lastElementChild.style.height = `${(smilingVisits / maxVisits) * 100}%`;
    column.classList.toggle("no-data", !activeSeconds);
    column.title = column.ariaLabel = `${periodName}: ${activeSeconds ? `${formatCount(visits, "visit")}, ${smilingVisits} with a smile` : "not watching"}`;
  });
  const axisTexts = [periods[0][1], `highest: ${formatCount(maxVisits, "visit")}`, periods.at(-1)[1]];
  axisTexts.forEach((text, index) => setText(getElement("chart-axis").children[index], text));

  const [visitCount, visitSeconds] = [sumField("visits"), sumField("stayed_seconds")];
  setText(getElement("total-visits"), visitCount.toLocaleString());
  setText(getElement("total-smiling-visits"), sumField("smiling_visits").toLocaleString());
  setText(getElement("mean-visit-duration"), visitCount ? formatDuration(visitSeconds / visitCount) : "–");
  const isFacingKnown = chartedRows.some((row) => row.facing_seconds) || chartedRows.every((row) => row.facing_seconds !== null);
  setText(getElement("total-facing-duration"), isFacingKnown ? formatDuration(sumField("facing_seconds")) : "–");
  setText(getElement("total-active-duration"), formatDuration(sumField("watched_seconds")));
  const labelFields = Object.keys(rows[0]).filter((field) => field.startsWith(LABEL_FIELD_PREFIX) && sumField(field) >= 0.5);
  const bars = labelFields.map((field) => [field.slice(LABEL_FIELD_PREFIX.length), sumField(field) / visitSeconds, formatDuration(sumField(field))]);
  renderLabelBars(getElement("total-labels"), bars);
}

async function loadTotals() {
  const requestedUnit = periodUnit;
  nextRefreshAt = performance.now() + REFRESH_INTERVAL_MILLISECONDS;
  // An error here is reported elsewhere, as a lost connection or a storage fault.
  const rows = await sendRequest(`api/totals?by=${requestedUnit}`).catch(() => []);
  if (rows.length && requestedUnit === periodUnit) renderTotals(rows);
}

export function refreshTotals({ totals: { days: retentionDays, kept: isPersisted } }) {
  getElement("totals-off").hidden = retentionDays > 0;
  for (const id of ["totals-on", "totals-periods", "download-totals"]) getElement(id).hidden = !retentionDays;
  getElement("erase-totals").hidden = !retentionDays && !isPersisted;
  if (retentionDays && (retentionDays !== lastRetentionDays || performance.now() >= nextRefreshAt)) loadTotals();
  lastRetentionDays = retentionDays;
}

bindButtonGroup(getElement("totals-periods"), ({ period }) => {
  periodUnit = period;
  loadTotals();
});

getElement("erase-totals").onclick = async () => {
  if (!confirm("Erase all totals? This cannot be undone.")) return;
  if (await sendCommand("Erasing the totals", "api/totals", undefined, "DELETE")) loadTotals();
};
