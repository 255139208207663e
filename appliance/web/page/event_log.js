// Recent face events and gestures, merged by time with the status log (pauses, faults and recoveries).

import { getElement, renderKeyedList, setText, setTextOrHide } from "./dom.js";
import { formatCount, formatIdentifier, formatTime } from "./format.js";
import { getComponentTitle } from "./health.js";
import { applyLabelStyle } from "./labels.js";

let eventEntries = [];
let gestureEntries = [];
let statusEntries = [];

function formatEvent({ boot, seq, time, face, emotion, previous, demo }) {
  const transition = previous === "absent" ? " arrived" : `, was ${previous}`;
  return { key: `${boot} ${seq}`, time, label: emotion, title: emotion === "absent" ? "left" : emotion, detail: `${demo ? "demo " : ""}face ${face}${transition}` };
}

function formatGesture({ time, face, gesture, demo }) {
  return { key: `${time} ${face} ${gesture}`, time, label: "sensor gesture", title: formatIdentifier(gesture), detail: `${demo ? "demo " : ""}face ${face}` };
}

function formatStatusEntry({ number, time, kind, part: component, cause }) {
  const componentTitle = getComponentTitle(component ?? "");
  const title = { fault: `${componentTitle} fault`, recovered: `${componentTitle} works again` }[kind] ?? kind;
  return { key: `${time} ${number}`, time, label: `sensor ${kind}`, title, detail: cause ?? "" };
}

function renderEventLog() {
  const entries = [...statusEntries, ...eventEntries, ...gestureEntries].sort((a, b) => a.time.localeCompare(b.time)).reverse();
  getElement("no-events").hidden = entries.length > 0;
  getElement("events").parentElement.hidden = !entries.length;
  renderKeyedList(getElement("events"), "event-template", entries, ({ key }) => key, (row, { time, label, title, detail }) => {
    applyLabelStyle(row, label);
    setText(row.querySelector("strong"), title);
    setText(row.querySelector(".note"), detail);
    setText(row.lastElementChild, formatTime(time));
    row.lastElementChild.dateTime = time;
  });
}

export function updateEvents(events) {
  eventEntries = events.map(formatEvent);
  renderEventLog();
}

export function updateGestureLog(events) {
  gestureEntries = events.map(formatGesture);
  renderEventLog();
}

export function updateStatusLog(statusLog) {
  statusEntries = statusLog.map(formatStatusEntry);
  renderEventLog();
}

export function renderOutboxStatus({ outbox, faults }) {
  setTextOrHide(getElement("outbox-status"), faults.broker && outbox.waiting ? `${formatCount(outbox.waiting, "event")} waiting for the broker` : null);
}
