// Performance figures and component statuses. A fault shows its remedy, with links to the settings that it names.

import { sendCommand } from "./api.js";
import { getElement, renderKeyedList, setText, setTextOrHide } from "./dom.js";
import { capitalize, formatCount, formatPercent } from "./format.js";
import { setTextWithSettingLinks } from "./settings.js";

// These are always listed; any other component is listed only during a fault. `settingKey` is the fallback link.
const MAIN_COMPONENTS = {
  camera: { title: "Camera", settingKey: "camera.source" },
  broker: { title: "Broker", settingKey: "mqtt.host" },
  leds: { title: "LEDs", settingKey: "leds.mode" },
};
// A component's `ok` value -> [CSS class and accessible name, symbol].
const STATUS_ICONS = new Map([[true, ["ok", "✓"]], [false, ["fault", "!"]], [null, ["off", "–"]], ["hint", ["warning", "?"]]]);
const MOUNTING_HINTS = ["upside down", "sideways", "backlit"]; // caused by the camera's position, not by a single face

export const getComponentTitle = (component) => MAIN_COMPONENTS[component]?.title ?? capitalize(component);

function renderPerformance({ fps, delay_ms: latencyMilliseconds, cpu }, temperature) {
  setText(getElement("fps"), fps.toFixed(1));
  setText(getElement("latency"), latencyMilliseconds === null ? "–" : `${latencyMilliseconds.toFixed(latencyMilliseconds < 10 ? 1 : 0)} ms`);
  setText(getElement("cpu"), formatPercent(cpu));
  setText(getElement("temperature"), temperature === null ? "–" : `${Math.round(temperature)} °C`);
}

function renderComponent(row, component, { ok, detail, remedy }, queuedEventCount) {
  const [icon, title, note] = row.children;
  const [statusName, symbol] = STATUS_ICONS.get(ok);
  const queueSuffix = component === "broker" && ok === false && queuedEventCount ? `; ${formatCount(queuedEventCount, "event")} waiting` : "";
  row.className = icon.ariaLabel = statusName;
  setText(icon, symbol);
  setText(title, getComponentTitle(component));
  setText(note.firstElementChild, (detail || statusName) + queueSuffix);
  setTextWithSettingLinks(note.lastElementChild, remedy ? `. Fix: ${remedy}` : "", ok === false && MAIN_COMPONENTS[component]?.settingKey);
}

export function renderHealth({ health, live, temperature, hint, advice, fix, outbox }) {
  renderPerformance(live, temperature);
  const faults = Object.keys(health).filter((component) => health[component].ok === false);
  const headerFaults = faults.filter((component) => component !== "clock"); // an offline Pi never synchronizes its clock
  setTextOrHide(getElement("faults"), headerFaults.length ? `${formatCount(headerFaults.length, "fault")}: ${headerFaults.join(", ")}` : null);

  const hasMountingHint = MOUNTING_HINTS.includes(hint);
  const statuses = hasMountingHint ? { ...health, camera: { ok: "hint", detail: `faces are ${hint}`, remedy: advice } } : health;
  const components = [...new Set([...Object.keys(MAIN_COMPONENTS), ...faults])];
  renderKeyedList(getElement("components"), "component-template", components, String, (row, component) => {
    renderComponent(row, component, statuses[component] ?? { ok: null, detail: "starting" }, outbox.waiting);
  });

  getElement("hint-overlay").hidden = !hint;
  setText(getElement("hint"), capitalize(hint ?? ""));
  setTextWithSettingLinks(getElement("hint-advice"), advice && !hasMountingHint ? `${capitalize(advice)}.` : "");
  getElement("camera-advice").hidden = !hasMountingHint;
  setTextWithSettingLinks(getElement("camera-advice-text"), hasMountingHint ? `Faces are ${hint}: ${advice}.` : "");
  getElement("apply-fix").hidden = !fix;
  getElement("apply-fix").onclick = () => sendCommand("Turning the picture", "api/settings", fix, "PATCH");
}
