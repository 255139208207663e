// The first-run checklist: camera, broker, first event. It is shown until the user closes it.

import { getElement, setText, setTextOrHide } from "./dom.js";

const panel = getElement("onboarding");
let mqttSettings = null; // null until the settings are loaded

const quoteShellArgument = (argument) => (/^[\w./:-]+$/.test(argument) ? argument : `'${argument.replaceAll("'", "'\\''")}'`);

// Returns the mosquitto_sub command line that prints the events of `deviceId`.
function buildSubscribeCommand({ host, port, user, tls, prefix }, deviceId) {
  const brokerHost = ["localhost", "127.0.0.1"].includes(host) ? location.hostname : host;
  const loginArguments = user ? ["-u", user.replaceAll("{id}", deviceId), "-P", "PASSWORD"] : [];
  const tlsArguments = tls ? ["--capath", "/etc/ssl/certs"] : [];
  return ["mosquitto_sub", "-h", brokerHost, "-p", String(port), ...loginArguments, ...tlsArguments, "-t", `${prefix}/${deviceId}/event`]
    .map(quoteShellArgument)
    .join(" ");
}

function renderStep(stepId, isDone, text) {
  const step = getElement(stepId);
  step.className = isDone ? "ok" : "off";
  step.firstElementChild.ariaLabel = isDone ? "done" : "to do";
  setText(step.firstElementChild, isDone ? "✓" : [...step.parentElement.children].indexOf(step) + 1);
  setText(step.querySelector(".note"), text);
}

export function renderOnboarding({ device, status, cause, demo, hint, fix, health, preview }) {
  const cameraProblem = cause ?? (demo ? "the demo is playing" : fix ? `faces are ${hint}` : status !== "ok" && `the sensor is ${status}`);
  renderStep("step-camera", !cameraProblem, cameraProblem ? `Not yet: ${cameraProblem}.` : "It gives pictures.");
  const { ok, detail } = health.broker ?? { ok: false, detail: "starting" };
  renderStep("step-broker", ok !== false, ok ? `It is ${detail}.` : ok === null ? "None is set. The page and actions work without one." : `Not yet: ${detail}.`);
  setTextOrHide(getElement("subscribe-command"), ok && mqttSettings ? buildSubscribeCommand(mqttSettings, device) : null);
  getElement("preview-off").hidden = preview;
  getElement("preview-on").hidden = !preview;
}

export function renderFirstEventStep(events) {
  const lastEvent = events.findLast(({ emotion, demo }) => emotion !== "absent" && !demo);
  renderStep("step-event", Boolean(lastEvent), lastEvent ? `It has seen “${lastEvent.emotion}”.` : "Face the camera from about a metre away, and smile.");
}

addEventListener("settings-loaded", ({ detail: { mqtt } }) => (mqttSettings = mqtt));

// `guideClosed` is persisted in users' browsers, so the key must not be renamed.
panel.hidden = Boolean(localStorage.guideClosed);
getElement("close-onboarding").onclick = () => {
  localStorage.guideClosed = "yes";
  panel.hidden = true;
};
getElement("open-onboarding").onclick = () => {
  localStorage.removeItem("guideClosed");
  panel.hidden = false;
  panel.scrollIntoView();
};
