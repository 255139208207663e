// The settings form. The daemon supplies each field's schema and validates the values. Only edited fields are sent,
// and a reset field is sent as null.

import { sendRequest, setStatusMessage } from "./api.js";
import { getElement, renderKeyedList, setText } from "./dom.js";

const SECTION_TITLES = {
  device: "Sensor", camera: "Camera", detector: "Reach", tracking: "Sensitivity", mqtt: "Broker",
  home_assistant: "Home Assistant", leds: "LEDs", history: "Totals",
};
const CAMERA_LOGIN_KEYS = ["camera.user", "camera.password"];
const SETTING_KEY_PATTERN = /([a-z_]+\.[a-z_]+)/;
const form = getElement("settings-form");
const statusElement = getElement("settings-status");
const edits = new Map(); // key -> "typed", "cleared" (a write-only value) or "reset" (to the file's value)
let settings = null; // the latest response of /api/settings
let loadedRevision = null;
let hasStoredTotals = false;

const getSavedValue = (key) => key.split(".").reduce((table, name) => table[name], settings);

function formatFieldValue(value) {
  if (Array.isArray(value)) return value.join(", ");
  return typeof value === "object" ? Object.entries(value).map((entry) => entry.join(" = ")).join(", ") : String(value);
}

function throwFieldError(key, reason) {
  throw Object.assign(new Error(`${key}: ${reason}`), { status: 400, settingKeys: [key] });
}

function parsePairs(key, items) {
  const pairs = new Map();
  for (const item of items) {
    const [, name, value] = item.match(/^([^=]+?)\s*=\s*([^=]+)$/) ?? throwFieldError(key, `${item} is not of the form name = value`);
    if (pairs.has(name)) throwFieldError(key, `${name} is named twice`);
    pairs.set(name, value);
  }
  return Object.fromEntries(pairs);
}

// Numbers inside an array or an object stay strings; the daemon converts them as it does for a settings file.
function parseFieldValue(key) {
  const [input, schema] = [form.elements[key], settings.form[key]];
  const items = input.value.split(",").map((item) => item.trim()).filter(Boolean);
  if (schema.type === "boolean") return input.checked;
  if (schema.enum) return schema.enum[input.selectedIndex];
  if (schema.type === "array") return items;
  if (schema.type === "object") return parsePairs(key, items);
  if (input.type === "number") return input.valueAsNumber;
  return input.type === "password" ? input.value : input.value.trim();
}

function createInput(key, schema) {
  const input = document.createElement(schema.enum ? "select" : "input");
  if (schema.enum) input.append(...schema.enum.map((value) => new Option(value)));
  else if (schema.type === "boolean") input.type = "checkbox";
  else if (key.endsWith(".password")) Object.assign(input, { type: "password", autocomplete: "new-password" });
  else if (["integer", "number"].includes(schema.type)) {
    Object.assign(input, { type: "number", required: true, min: schema.minimum, max: schema.maximum, step: schema.type === "integer" ? 1 : "any" });
  } else Object.assign(input, { autocomplete: "off", autocapitalize: "none", spellcheck: false });
  input.setAttribute("aria-describedby", `${key}-note`);
  return Object.assign(input, { id: key, name: key });
}

// Returns `text` with each setting key replaced by the label of its field.
const replaceKeysWithLabels = (text) =>
  text.split(SETTING_KEY_PATTERN).map((token) => (Object.hasOwn(settings.form, token) ? `“${settings.form[token].title}”` : token)).join("");

function setEdit(key, kind) {
  if (kind) edits.set(key, kind);
  else edits.delete(key);
  showStatus(null);
  renderForm();
}

function showStatus(text, error = null) {
  for (const input of form.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
  statusElement.className = error ? "notice error" : "";
  setStatusMessage(statusElement, text, error);
}

function renderFieldButtons(row, key) {
  const [schema, edit] = [settings.form[key], edits.get(key)];
  const isAvailable = {
    cleared: schema.writeOnly && getSavedValue(key) && edit !== "reset",
    reset: "reset_value" in schema,
  };
  for (const button of row.querySelectorAll("button")) {
    const kind = button.dataset.edit;
    button.hidden = Boolean(schema.locked) || !isAvailable[kind] || edit === kind;
    button.setAttribute("aria-describedby", `${key}-label`);
    button.onclick = () => {
      setEdit(key, kind);
      form.elements[key].focus();
    };
  }
}

function renderField(row, key) {
  const [schema, edit] = [settings.form[key], edits.get(key)];
  const value = { reset: schema.reset_value, cleared: "" }[edit] ?? getSavedValue(key);
  const [label, note] = [row.querySelector("label"), row.querySelector(".note")];
  const input = row.querySelector("input, select") ?? row.insertBefore(createInput(key, schema), note);
  [label.htmlFor, label.id, note.id, input.disabled] = [key, `${key}-label`, `${key}-note`, Boolean(schema.locked)];
  setText(label, schema.title);
  const pendingNote = { reset: "Save returns this to the file's value, or the default.", cleared: "Save clears this." }[edit];
  const advice = schema.warning ? `${replaceKeysWithLabels(schema.warning)}.` : schema.advice;
  setText(note, schema.locked ? `Locked by ${schema.locked}.` : (pendingNote ?? advice));
  renderFieldButtons(row, key);
  if (schema.writeOnly) input.placeholder = value ? "stored, and not shown" : "";
  if (edit === "typed") return;
  if (input.type === "checkbox") input.checked = value;
  else input.value = schema.writeOnly ? "" : formatFieldValue(value);
}

function renderForm() {
  const keys = Object.keys(settings.form);
  const sections = new Set(keys.map((key) => key.split(".")[0]));
  renderKeyedList(getElement("setting-groups"), "group-template", [...sections], String, (group, section) => {
    setText(group.firstElementChild, SECTION_TITLES[section] ?? section);
    renderKeyedList(group.lastElementChild, "setting-template", keys.filter((key) => key.startsWith(`${section}.`)), String, renderField);
  });
  getElement("save-settings").disabled = getElement("revert-settings").disabled = !edits.size;
}

function updateSettings(newSettings) {
  settings = newSettings;
  renderForm();
  dispatchEvent(new CustomEvent("settings-loaded", { detail: settings }));
}

export async function refreshSettings({ boot, settings_revision: settingsRevision, totals }) {
  hasStoredTotals = totals.kept;
  const revision = `${boot} ${settingsRevision}`;
  if (revision === loadedRevision) return;
  loadedRevision = revision;
  await sendRequest("api/settings").then(updateSettings, () => (loadedRevision = null));
}

function focusSetting(key) {
  getElement("settings-panel").open = true;
  getElement(key).scrollIntoView({ block: "center" });
  getElement(key).focus();
}

function createSettingLink(key, text) {
  const onclick = (event) => {
    event.preventDefault();
    focusSetting(key);
  };
  return Object.assign(document.createElement("a"), { href: `#${key}`, textContent: text, onclick });
}

// Sets the text of `element`, with each key of the form that occurs in `text` as a link to its field. If no key
// occurs, a link to `fallbackKey` is appended. Only the public setting keys are matched, not the wording around them.
export function setTextWithSettingLinks(element, text, fallbackKey = null) {
  const signature = JSON.stringify([text, fallbackKey, Boolean(settings)]);
  if (element.dataset.signature === signature) return;
  element.dataset.signature = signature;
  const nodes = text.split(SETTING_KEY_PATTERN).map((token) => (token.includes(".") && settings?.form[token] ? createSettingLink(token, token) : token));
  if (fallbackKey && settings && nodes.every((node) => typeof node === "string")) nodes.push(". ", createSettingLink(fallbackKey, "Open its settings"));
  element.replaceChildren(...nodes);
}

// Returns the body of the PATCH request. Throws if a field cannot be parsed.
function collectChanges() {
  const changes = {};
  const keys = new Set(edits.keys());
  // Send the displayed user with a new password: an appliance install supplies mqtt.user only for its local broker.
  if (edits.get("mqtt.password") === "typed" && !settings.form["mqtt.user"].locked) keys.add("mqtt.user");
  for (const key of keys) {
    const [section, name] = key.split(".");
    (changes[section] ??= {})[name] = edits.get(key) === "reset" ? null : parseFieldValue(key);
  }
  return changes;
}

// Returns false if the new retention would erase totals, and the user declines. With 0, stored totals never expire.
function confirmRetention() {
  const [days, savedDays] = [parseFieldValue("history.days"), getSavedValue("history.days")];
  const erasesTotals = days < savedDays || (days > 0 && savedDays === 0 && hasStoredTotals);
  return !erasesTotals || confirm(`This erases ${days ? `totals older than ${days} days` : "all totals"}. Go on?`);
}

// An empty write-only field shows no value, so it means "unchanged".
form.oninput = ({ target }) => setEdit(target.name, settings.form[target.name].writeOnly && !target.value ? null : "typed");

form.onsubmit = async (event) => {
  event.preventDefault();
  const loginKeys = CAMERA_LOGIN_KEYS.filter((key) => getSavedValue(key) && !edits.has(key));
  const previousWarning = settings.form["mqtt.password"].warning;
  try {
    const changes = collectChanges();
    if (!confirmRetention()) return;
    const newSettings = await sendRequest("api/settings", "PATCH", changes);
    edits.clear();
    updateSettings(newSettings);
    const sentences = ["Saved."];
    if (![undefined, previousWarning].includes(settings.form["mqtt.password"].warning)) {
      sentences.push("The stored password is no longer used: type it again if the broker needs it.");
    }
    if (loginKeys.some((key) => !getSavedValue(key))) sentences.push("The previous camera's login is no longer used.");
    showStatus(sentences.join(" "));
  } catch (error) {
    showStatus(`Not saved: ${replaceKeysWithLabels(error.message)}.`, error);
    // A key can name an entry inside a table-valued field, such as leds.colours.sad.
    const rejectedKey = [...edits.keys()].find((key) => error.settingKeys?.some((errorKey) => `${errorKey}.`.startsWith(`${key}.`)));
    if (!rejectedKey) return;
    form.elements[rejectedKey].ariaInvalid = "true";
    focusSetting(rejectedKey);
  }
};

getElement("revert-settings").onclick = () => {
  edits.clear();
  showStatus(null);
  renderForm();
};

document.addEventListener("click", ({ target }) => {
  if (settings && target.dataset.setting) focusSetting(target.dataset.setting);
});
