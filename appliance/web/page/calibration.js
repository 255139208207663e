// Runs a calibration session: prompts for each recording, requests the fit, and renders the report.
// The daemon holds the session state and validates it. This module renders the streamed status, so all tabs agree.

import { sendRequest, setStatusMessage } from "./api.js";
import { getElement, renderKeyedList, setText, setTextOrHide } from "./dom.js";
import { capitalize, formatPercent } from "./format.js";
import { applyLabelStyle } from "./labels.js";

const COUNTDOWN_SECONDS = 3;
const POLL_INTERVAL_SECONDS = 0.2;
const RENEWAL_INTERVAL_SECONDS = 30; // well within the daemon's idle timeout for a session
const INSTRUCTIONS_TEXT = "Sit where you usually do, alone in view. Hold each expression for a few seconds, moving your head a little. Record only neutral to calibrate your resting face. The sensor keeps numbers, never pictures.";
const UNSUPPORTED_MODEL_TEXT = "This model cannot be taught. The default model can.";
const OTHER_CLIENT_TEXT = "A lesson is being given in another tab or terminal. Finish it there, or discard it.";
const DAEMON_RESTARTED_TEXT = "The sensor restarted, and the recordings are gone: nothing is saved before you choose Learn.";
const SESSION_ENDED_TEXT = "The recordings were discarded.";
const clientId = (sessionStorage.client ??= Math.random().toString(36).slice(2));
const noticeElement = getElement("calibration-notice");
const startButton = getElement("start-calibration");
const finishButton = getElement("finish-calibration");
const confirmButton = getElement("confirm-calibration");
const discardButton = getElement("discard-calibration");
const dismissButton = getElement("dismiss-recording-prompt");
let calibrationStatus = null; // the latest value of /api/teach
let hasOwnSession = false; // according to the live stream, whose messages are in order
let generation = 0; // incremented by each user action; a running sequence stops when its own value is outdated
let activeStep = null; // { label, countdownSeconds } while this tab runs a sequence of recordings
let interruption = null; // { label, title, reason } from when this tab's sequence or session ends early until the next user action

const sleep = (durationSeconds) => new Promise((resolve) => setTimeout(resolve, durationSeconds * 1000));
const formatSentence = (text) => `${capitalize(text)}.`;
const getInstruction = (label) => (label === "neutral" ? "Let your face rest" : `Show “${label}”`);

// Sends a user-initiated request to /api/teach. Returns the calibration status, or null after showing the error.
export async function sendCalibrationCommand(route, body, method = "POST") {
  setStatusMessage(noticeElement, null);
  setInterruption(null);
  try {
    return await sendRequest(`api/teach${route}`, method, body);
  } catch (error) {
    setStatusMessage(noticeElement, formatSentence(error.message), error);
    noticeElement.scrollIntoView({ block: "center" });
    return null;
  }
}

function renderReport(report) {
  getElement("calibration-result").hidden = !report?.accepted;
  if (!report) return;
  const referenceAccuracy = { before: report.strangers_before, after: report.strangers_after };
  const [tableBody] = getElement("calibration-report").tBodies;
  tableBody.replaceChildren();
  for (const [label, { before, after }] of [...Object.entries(report.labels), ["other people", referenceAccuracy]]) {
    const row = tableBody.insertRow();
    for (const text of [label, formatPercent(before), formatPercent(after)]) setText(row.insertCell(), text);
  }
}

function renderLabelTiles({ labels, steps, recorded, recording, doubts: labelWarnings }) {
  const allLabels = new Set([...labels, ...steps, ...Object.keys(recorded), ...(recording ? [recording.label] : [])]);
  renderKeyedList(getElement("label-tiles"), "label-tile-template", [...allLabels], String, (tile, label) => {
    const [isRecording, isRecorded] = [recording?.label === label, Object.hasOwn(recorded, label)];
    const resultText = Object.hasOwn(labelWarnings, label) ? "? In doubt" : "✓ Recorded";
    applyLabelStyle(tile, label);
    tile.classList.toggle("selected", isRecording || isRecorded);
    setText(tile.querySelector("strong"), label);
    setText(tile.querySelector(".note"), isRecording ? "Recording" : isRecorded ? resultText : "Record");
    tile.onclick = () => selectLabel(label);
  });
}

function getRecordingFeedback(recording) {
  if (recording?.hint) return `${capitalize(recording.hint)}.`;
  if (recording?.doubt) return `This ${recording.doubt}.`;
  return recording?.progress ? "✓ Hold it, and move your head a little." : "Face the camera.";
}

// The prompt is fixed to the bottom of the viewport, so it is visible at any scroll position.
function renderRecordingPrompt() {
  const promptElement = getElement("recording-prompt");
  const recording = calibrationStatus?.owner === clientId ? calibrationStatus.recording : null;
  const countdownSeconds = activeStep?.countdownSeconds;
  const label = countdownSeconds ? activeStep.label : (recording?.label ?? activeStep?.label);
  const isInterrupted = !label && interruption !== null;
  promptElement.hidden = !label && !isInterrupted;
  dismissButton.hidden = !isInterrupted;
  getElement("countdown").hidden = getElement("recording-progress").hidden = isInterrupted;
  if (promptElement.hidden) return;
  applyLabelStyle(promptElement, label ?? interruption.label ?? "unsure");
  setText(getElement("recording-instruction"), isInterrupted ? interruption.title : getInstruction(label));
  setText(getElement("countdown"), countdownSeconds || "");
  getElement("recording-progress").value = countdownSeconds ? 0 : (recording?.progress ?? 0);
  setText(getElement("recording-feedback"), isInterrupted ? interruption.reason : getRecordingFeedback(recording));
}

function setInterruption(newInterruption) {
  interruption = newInterruption;
  renderRecordingPrompt();
}

function getStatusText({ owner, problem, report, doubts: labelWarnings, recorded, steps }) {
  if (owner !== null && owner !== clientId) return OTHER_CLIENT_TEXT;
  if (problem) return `${capitalize(problem)}.`;
  if (report?.confirmable) return `${report.summary} Record again; or, if that is how your face moves, choose Learn anyway.`;
  if (report) return report.summary;
  const warningTexts = Object.entries(labelWarnings).map(([label, warning]) => `${capitalize(label)} ${warning}.`);
  if (warningTexts.length) return warningTexts.join(" ");
  return Object.keys(recorded).length && !steps.length ? "Record another expression, or choose Learn." : "";
}

function renderCalibration() {
  const { teachable: isSupported, owner, recording, recorded, steps, report } = calibrationStatus;
  const isOwnSession = owner === clientId;
  const isIdle = isOwnSession && !recording && !activeStep;
  setText(getElement("calibration-help"), isSupported ? INSTRUCTIONS_TEXT : UNSUPPORTED_MODEL_TEXT);
  getElement("calibration-session").hidden = !isSupported;
  startButton.hidden = !isSupported || (isOwnSession ? !(isIdle && steps.length) : owner !== null);
  setText(startButton, isOwnSession ? "Go on with the lesson" : "Start a lesson");
  finishButton.disabled = !isIdle || !Object.keys(recorded).length;
  confirmButton.hidden = !(isIdle && report?.confirmable);
  discardButton.disabled = owner === null;
  setText(getElement("calibration-status"), getStatusText(calibrationStatus));
  renderLabelTiles(calibrationStatus);
  renderReport(report);
  renderRecordingPrompt();
}

export function updateCalibrationStatus(newStatus) {
  const isSessionLost = hasOwnSession && newStatus.owner !== clientId && !newStatus.report;
  hasOwnSession = newStatus.owner === clientId;
  calibrationStatus = newStatus;
  if (isSessionLost) {
    const reason = newStatus.owner === null ? newStatus.problem && formatSentence(newStatus.problem) : OTHER_CLIENT_TEXT;
    if (!reason) setTextOrHide(noticeElement, DAEMON_RESTARTED_TEXT);
    stopSequence({ title: "The lesson has ended", reason: reason ?? DAEMON_RESTARTED_TEXT });
  }
  renderCalibration();
}

// Cancels the running sequence, if any. `cause` is the new value of `interruption`.
function stopSequence(cause) {
  generation++;
  interruption = cause;
  setActiveStep(null);
}

function setActiveStep(step) {
  activeStep = step;
  if (calibrationStatus) renderCalibration();
}

// Counts down and records `label`. Returns the resulting status, or null on an error or if `ownGeneration` is outdated.
async function recordLabel(label, ownGeneration) {
  for (let countdownSeconds = COUNTDOWN_SECONDS; countdownSeconds > 0; countdownSeconds--) {
    setActiveStep({ label, countdownSeconds });
    await sleep(1);
    if (ownGeneration !== generation) return null;
  }
  setActiveStep({ label, countdownSeconds: 0 });
  let status = await sendCalibrationCommand("/record", { label, client: clientId });
  const isSuperseded = ownGeneration !== generation && activeStep !== null; // by a newer sequence
  if (status?.recording && !status.steps.includes(label) && !isSuperseded) {
    // The planned session ended just before this request, which has started a new one.
    await discardSession();
    stopSequence({ title: "The lesson has ended", reason: SESSION_ENDED_TEXT });
  }
  while (status?.recording && ownGeneration === generation) {
    await sleep(POLL_INTERVAL_SECONDS);
    status = await sendRequest("api/teach").catch(() => status);
  }
  return ownGeneration === generation ? status : null;
}

// Returns why a sequence must stop after the recording of `label`, or null.
function findInterruption(label, status) {
  if (status.owner !== clientId) return { title: "The lesson has ended", reason: status.problem ? formatSentence(status.problem) : DAEMON_RESTARTED_TEXT };
  if (status.problem) return { label, title: "The recording failed", reason: formatSentence(status.problem) };
  if (!Object.hasOwn(status.doubts, label) || !status.recorded.neutral) return null;
  return { label, title: "The recording is in doubt", reason: formatSentence(`${label} ${status.doubts[label]}`) };
}

// Sends `plan` to /api/teach/plan and records each step, until one fails or gets a label mismatch warning.
export async function runRecordingSequence(plan) {
  const ownGeneration = ++generation;
  let status = await sendCalibrationCommand("/plan", { ...plan, client: clientId });
  let cause = null;
  while (!cause && status?.steps.length && ownGeneration === generation) {
    const [label] = status.steps;
    status = await recordLabel(label, ownGeneration);
    cause = status && findInterruption(label, status);
  }
  if (ownGeneration === generation) stopSequence(cause);
}

const getOwnSteps = () => (calibrationStatus.owner === clientId ? calibrationStatus.steps : []);

function selectLabel(label) {
  const pendingSteps = getOwnSteps().filter((step) => step !== activeStep?.label);
  runRecordingSequence({ labels: [label, ...pendingSteps] });
}

// `isConfirmed` overrides the label mismatch warnings.
async function finishSession(isConfirmed) {
  finishButton.disabled = confirmButton.hidden = true;
  setText(getElement("calibration-status"), "Learning…");
  calibrationStatus = (await sendCalibrationCommand("/finish", { client: clientId, confirm: isConfirmed })) ?? calibrationStatus;
  renderCalibration();
}

function discardSession() {
  stopSequence(null);
  hasOwnSession = false; // so that the end of the session is not reported as an interruption
  return sendCalibrationCommand("", undefined, "DELETE");
}

// A failed renewal needs no message: the live stream reports a lost connection or session.
function renewSession() {
  if (hasOwnSession) sendRequest("api/teach/renew", "POST", { client: clientId }).catch(() => {});
}

getElement("custom-label-form").onsubmit = (event) => {
  event.preventDefault();
  selectLabel(getElement("custom-label").value.trim());
  event.target.reset();
};
startButton.onclick = () => runRecordingSequence({ labels: getOwnSteps() });
finishButton.onclick = () => finishSession(false);
confirmButton.onclick = () => finishSession(true);
discardButton.onclick = discardSession;
dismissButton.onclick = () => setInterruption(null);
setInterval(renewSession, RENEWAL_INTERVAL_SECONDS * 1000);
