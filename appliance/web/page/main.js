// Entry point: dispatches the live stream's messages to the panels, and renders the header.

import { clearConflictErrors, sendCommand } from "./api.js";
import { updateCalibrationStatus } from "./calibration.js";
import { renderCalibrationList } from "./calibration_list.js";
import { subscribeToLiveStream } from "./connection.js";
import { updateCrop } from "./crop.js";
import { getElement, setText } from "./dom.js";
import { renderOutboxStatus, updateEvents, updateGestureLog, updateStatusLog } from "./event_log.js";
import { renderFaces, updateFaceGestures } from "./faces.js";
import { capitalize } from "./format.js";
import { updateViewCrop, updateViewSize } from "./frame_view.js";
import { renderHealth } from "./health.js";
import { refreshHistory } from "./history.js";
import { renderFirstEventStep, renderOnboarding } from "./onboarding.js";
import { updatePreviewState } from "./preview.js";
import { renderRuleLevels, renderRules, updateRuleContext } from "./rules.js";
import { refreshSettings } from "./settings.js";
import { refreshTotals } from "./totals.js";
import { updateZones } from "./zones.js";

const STATUS_TITLES = {
  starting: "Starting", ok: "Watching", paused: "Paused", camera_down: "Camera down", model_down: "Model down",
  stale: "Stale", unauthorized: "Logged out",
};
const pauseButton = getElement("pause");
let isPaused = false;

function renderStatus(status, detail) {
  const overlay = getElement("status-overlay");
  document.body.dataset.status = status;
  setText(getElement("status"), STATUS_TITLES[status]);
  document.title = `${STATUS_TITLES[status]} · ${getElement("device").textContent}`;
  overlay.hidden = status === "ok";
  setText(overlay.firstElementChild, STATUS_TITLES[status]);
  setText(overlay.lastElementChild, detail);
  pauseButton.disabled = ["stale", "unauthorized"].includes(status);
}

function renderHeader(state) {
  isPaused = state.status === "paused";
  setText(getElement("device"), state.name || state.device);
  setText(getElement("subtitle"), `${capitalize(state.model)} model`);
  setText(getElement("version"), state.version);
  setText(pauseButton, isPaused ? "Resume" : "Pause");
  pauseButton.classList.toggle("primary", isPaused);
  getElement("demo-notice").hidden = !state.demo;
  setText(getElement("demo-cause"), state.cause ? `${capitalize(state.cause)}. It stops when one appears. Its faces raise no events, run no actions and are not counted.` : "");
  renderStatus(state.status, isPaused ? "The camera is closed until you resume, even after a restart." : capitalize(state.cause ?? ""));
}

function handleDisconnect(status) {
  updatePreviewState(null);
  renderStatus(status, "No connection to the sensor.");
}

const stateHandlers = [
  renderHeader, renderHealth, renderOnboarding, updateViewCrop, updateCrop, updateZones, renderOutboxStatus, updatePreviewState,
  refreshHistory, refreshSettings, refreshTotals, updateRuleContext, clearConflictErrors,
];
pauseButton.onclick = () => sendCommand(isPaused ? "Resuming" : "Pausing", "api/pause", { paused: !isPaused });
subscribeToLiveStream([
  ...stateHandlers.map((handler) => ["state", handler]),
  ["frame", updateViewSize], ["frame", renderFaces],
  ["events", updateEvents], ["events", renderFirstEventStep], ["notes", updateStatusLog],
  ["gestures", updateFaceGestures], ["gestures", updateGestureLog],
  ["rules", renderRules], ["rule_levels", renderRuleLevels],
  ["lesson", updateCalibrationStatus], ["lesson", renderCalibrationList],
], handleDisconnect);
