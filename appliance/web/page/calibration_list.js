// The saved calibrations. Each can be removed, and one that was recorded with an older network can be repeated.

import { runRecordingSequence, sendCalibrationCommand } from "./calibration.js";
import { getElement, renderKeyedList, setText, setTextOrHide } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";

// `subject` names the calibrations in the confirmation dialog.
async function removeCalibrations(subject, requestBody, successText) {
  if (!confirm(`Remove ${subject}? This cannot be undone.`)) return;
  if (await sendCalibrationCommand("/undo", requestBody)) setTextOrHide(getElement("calibration-notice"), successText);
}

function removeCalibration({ number, labels }, successText) {
  removeCalibrations(`lesson ${number} (${labels.join(", ")})`, { lesson: number }, successText);
}

function formatCalibration({ date, before, after, older_network: usesOlderNetwork }) {
  const details = [new Date(date).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })];
  if (after !== null) details.push(`right ${formatPercent(before)} before, ${formatPercent(after)} after`);
  if (usesOlderNetwork) details.push("made on an older network");
  return details.join(" · ");
}

function renderCalibrationRow(row, calibration) {
  const [redoButton, removeButton] = row.querySelectorAll("button");
  setText(row.querySelector("strong"), calibration.labels.join(", "));
  setText(row.querySelector(".note"), formatCalibration(calibration));
  redoButton.hidden = !calibration.older_network;
  redoButton.ariaLabel = `Redo lesson ${calibration.number}`;
  redoButton.onclick = () => runRecordingSequence({ redo: calibration.number });
  removeButton.ariaLabel = `Remove lesson ${calibration.number}`;
  removeButton.onclick = () => removeCalibration(calibration, "The lesson is removed.");
}

export function renderCalibrationList({ list: calibrations }) {
  const undoButton = getElement("undo-calibration");
  getElement("saved-calibrations").hidden = undoButton.hidden = !calibrations.length;
  undoButton.onclick = () => removeCalibration(calibrations.at(-1), "The last lesson is undone.");
  getElement("remove-all-calibrations").onclick = () => {
    removeCalibrations(formatCount(calibrations.length, "lesson"), { all: true }, "Every lesson is removed.");
  };
  renderKeyedList(getElement("calibration-list"), "calibration-template", calibrations.toReversed(), ({ number }) => number, renderCalibrationRow);
}
