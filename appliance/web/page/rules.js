// The Rules panel: each named rule's meter, threshold slider and indicator, and the presets.

import { sendCommand } from "./api.js";
import { getElement, renderKeyedList, setText, setTextOrHide } from "./dom.js";
import { openRuleEditor } from "./rule_editor.js";
import { openRuleFitting } from "./rule_fitting.js";
import { describeRule, formatLevel, getScale } from "./rule_format.js";

const PRESETS = [
  ["Someone looks", { expression: "any", facing: true, max_distance_m: 3, hold: 1 }],
  ["Everyone smiles", { cue: "smile", above: 0.3, faces: "all" }],
  ["Nod", { gesture: "nod" }],
  ["Long blink", { cue: "eyes_closed", above: 0.5, hold: 0.7 }],
  ["Brow switch", { cue: "brow_raise", above: 0.1, hold: 0.3, unless: ["mouth_open", "eyes_closed"] }],
  ["Mouth switch", { cue: "mouth_open", above: 0.2, hold: 0.3 }],
];
const MIN_LIT_MILLISECONDS = 400; // so that a press between two messages is visible
const SAVE_DELAY_MILLISECONDS = 300; // coalesces key presses on a slider
const MAX_FRACTION_THRESHOLD = 0.99;
const list = getElement("rule-list");
const statusMessage = getElement("rules-status");
const unsavedThresholds = new Map(); // name -> { value, timer }, while a slider differs from the daemon's rule
const litUntil = new Map(); // name -> performance.now()
let current = { rules: {}, status: {} };
let levels = {};
let labels = [];

const findCard = (name) => [...list.children].find((card) => card.dataset.key === name);

function openEditor(name, rule, isNew) {
  const onSaved = (savedName, response) => {
    renderRules(response);
    setText(statusMessage, `Saved ${savedName}.`);
    if (isNew) findCard(savedName)?.querySelector(":is(input, button):not([hidden])").focus();
  };
  openRuleEditor(name, rule, { labels, isNew, onSaved, isNameTaken: (newName) => Object.hasOwn(current.rules, newName) });
}

async function deleteRule(name) {
  if (!confirm(`Delete the rule ${name}? Automations that use it will stop.`)) return;
  const response = await sendCommand(`Deleting ${name}`, `api/rules/${name}`, undefined, "DELETE");
  if (!response) return;
  renderRules(response);
  setText(statusMessage, `Deleted ${name}.`);
  getElement("add-rule").focus();
}

function changeThreshold(name, key, value) {
  clearTimeout(unsavedThresholds.get(name)?.timer);
  const unsaved = { value };
  unsaved.timer = setTimeout(async () => {
    const rule = Object.hasOwn(current.rules, name) && { ...current.rules[name], [key]: value };
    const response = rule && await sendCommand(`Changing ${name}`, `api/rules/${name}`, rule, "PUT");
    if (unsavedThresholds.get(name) === unsaved) unsavedThresholds.delete(name);
    renderRules(response || current);
  }, SAVE_DELAY_MILLISECONDS);
  unsavedThresholds.set(name, unsaved);
  renderRules(current);
}

function renderMeter(card) {
  const name = card.dataset.key;
  const scale = getScale(current.rules[name]);
  const level = Object.hasOwn(levels, name) ? levels[name] : null;
  const clampedLevel = Math.min(Math.max(level ?? 0, 0), scale.max);
  const text = level === null ? "not measured" : formatLevel(level, scale);
  const meter = card.querySelector(".rule-meter");
  Object.assign(meter, { ariaLabel: `${scale.title} of ${name}`, ariaValueMax: scale.max, ariaValueNow: clampedLevel, ariaValueText: text });
  meter.firstElementChild.style.width = `${(clampedLevel / scale.max) * 100}%`;
  setText(card.querySelector(".rule-numbers").firstElementChild, `${scale.title} ${text}`);
}

function renderSlider(card, name, rule, isEditable) {
  const scale = getScale(rule);
  const slider = card.querySelector("input");
  const value = unsavedThresholds.get(name)?.value ?? rule[scale.key];
  const text = value ? `Threshold ${formatLevel(value, scale)}` : "No threshold";
  slider.hidden = !scale.key;
  setText(card.querySelector(".rule-numbers").lastElementChild, scale.key ? text : "");
  if (!scale.key) return;
  Object.assign(slider, { min: 0, max: scale.max, step: scale.step, value, disabled: !isEditable });
  Object.assign(slider, { ariaLabel: `Threshold of ${name}`, ariaValueText: text });
  const maxThreshold = scale.max === 1 ? MAX_FRACTION_THRESHOLD : scale.max;
  slider.oninput = () => changeThreshold(name, scale.key, Math.min(Math.max(slider.valueAsNumber, scale.min), maxThreshold));
}

function renderCard(card, name) {
  const rule = current.rules[name];
  const { on, editable, problem } = current.status[name];
  const isLit = on || performance.now() < litUntil.get(name);
  card.classList.toggle("on", isLit);
  setText(card.querySelector("h3"), name);
  setText(card.querySelector(".rule-indicator"), isLit ? "On" : "Off");
  setText(card.querySelector(".rule-summary"), `${describeRule(rule)}.${editable ? "" : " Set in a settings file."}`);
  setTextOrHide(card.querySelector(".notice"), problem && `It cannot fire: ${problem}.`);
  renderSlider(card, name, rule, editable);
  renderMeter(card);
  const commands = {
    fit: rule.cue && !("below" in rule) && (() => openRuleFitting(name, rule.cue)),
    edit: () => openEditor(name, rule, false),
    delete: () => deleteRule(name),
  };
  for (const button of card.querySelectorAll("button")) {
    button.onclick = commands[button.dataset.command] || null;
    button.hidden = !(editable && button.onclick);
    button.ariaLabel = `${button.textContent}: ${name}`;
  }
}

export function renderRules(message) {
  for (const [name, { presses }] of Object.entries(message.status)) {
    if (!(presses > current.status[name]?.presses)) continue;
    litUntil.set(name, performance.now() + MIN_LIT_MILLISECONDS);
    setTimeout(() => renderRules(current), MIN_LIT_MILLISECONDS + 1);
    // Only the rule that has the focus is announced; the others would talk over a screen reader.
    if (findCard(name)?.contains(document.activeElement)) setText(statusMessage, `${name} fired (${presses}).`);
  }
  current = message;
  renderKeyedList(list, "rule-template", Object.keys(message.rules), (name) => name, renderCard);
}

export function renderRuleLevels(message) {
  levels = message;
  for (const card of list.children) renderMeter(card);
}

export function updateRuleContext(state) {
  labels = state.labels;
}

getElement("add-rule").onclick = () => openEditor("", {}, true);
getElement("rule-presets").append(...PRESETS.map(([title, rule]) => Object.assign(document.createElement("button"), {
  textContent: title,
  onclick: () => openEditor(title.toLowerCase().replace(" ", "_"), rule, true),
})));
