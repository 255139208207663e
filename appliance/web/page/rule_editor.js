// The dialog that creates a rule or changes its conditions. Keys that it does not show are preserved.

import { sendRequest, setStatusMessage } from "./api.js";
import { getElement, setText } from "./dom.js";
import { capitalize } from "./format.js";
import { getExclusionName, getSubject, listExclusions, PRESENCE_TITLES, SUBJECT_TITLES } from "./rule_format.js";

const DEFAULT_RULE = { expression: "any", faces: "any", hold: 0.5, cooldown: 0, zone: [0, 0, 1, 1] };
const SUBJECT_KEYS = ["expression", "cue", "gesture", "turn", "above", "below", "min_score", "min_angle"];
const EXCLUSION_NAMES = ["smile", "brow_raise", "mouth_open", "eyes_closed", "speaking"];
const DEFAULT_CUE_THRESHOLD = 0.3;
const dialog = getElement("rule-editor");
const form = getElement("rule-form");
const fields = form.elements;
let original = null; // the rule that the form was filled from
let options = null; // those of openRuleEditor

function renderSubjectOptions(labels) {
  const groups = [
    ["Presence", "expression", Object.entries(PRESENCE_TITLES)],
    ["Facial movement", "cue", Object.entries(SUBJECT_TITLES.cue)],
    ["Gesture", "gesture", Object.entries(SUBJECT_TITLES.gesture)],
    ["Head", "turn", Object.entries(SUBJECT_TITLES.turn)],
    ["Expression", "expression", labels.map((label) => [label, capitalize(label)])],
  ];
  fields.subject.replaceChildren(...groups.map(([label, key, entries]) => {
    const group = Object.assign(document.createElement("optgroup"), { label });
    group.append(...entries.map(([value, title]) => new Option(title, JSON.stringify([key, value]))));
    return group;
  }));
}

function renderExclusions(selectedNames) {
  const fieldset = getElement("rule-exclusions");
  const labels = [...new Set([...EXCLUSION_NAMES, ...selectedNames])].map((value) => {
    const label = document.createElement("label");
    const properties = { type: "checkbox", name: "unless", value, checked: selectedNames.includes(value) };
    label.append(Object.assign(document.createElement("input"), properties), SUBJECT_TITLES.cue[value] ?? capitalize(value));
    return label;
  });
  fieldset.replaceChildren(fieldset.firstElementChild, ...labels);
}

// Hides the fields that do not apply to the selected subject.
function updateVisibleFields() {
  const [key, value] = JSON.parse(fields.subject.value);
  const kind = Object.hasOwn(PRESENCE_TITLES, value) ? value : key;
  for (const label of form.querySelectorAll("[data-kinds]")) {
    label.hidden = label.control.disabled = !label.dataset.kinds.split(" ").includes(kind);
  }
}

function readRule() {
  const [key, value] = JSON.parse(fields.subject.value);
  const rule = { ...original };
  if (fields.subject.value !== JSON.stringify(getSubject(original))) for (const name of SUBJECT_KEYS) delete rule[name];
  const comparison = fields.comparison.value;
  if (key === "cue" && !(comparison in rule)) {
    Object.assign(rule, { above: undefined, below: undefined, [comparison]: rule.above ?? rule.below ?? DEFAULT_CUE_THRESHOLD });
  }
  const exclusions = listExclusions(original);
  return {
    ...rule,
    [key]: value,
    faces: fields.faces.disabled ? "any" : fields.faces.value,
    ...Object.fromEntries(["hold", "cooldown", "max_distance_m"].map((name) => [name, Number(fields[name].value)])),
    facing: fields.facing.checked,
    speaking: fields.speaking.checked,
    zone: [...fields.zone].map((input) => input.value / 100),
    unless: new FormData(form).getAll("unless").flatMap((name) => {
      const existing = exclusions.filter((item) => getExclusionName(item) === name);
      return existing.length ? existing : name;
    }),
  };
}

// `isNameTaken(name)` guards a new rule against replacing another. `onSaved(name, response)` runs after the dialog closes.
export function openRuleEditor(name, rule, editorOptions) {
  options = editorOptions;
  original = rule.cue || rule.gesture || rule.turn ? { ...DEFAULT_RULE, expression: "", ...rule } : { ...DEFAULT_RULE, ...rule };
  const [key, value] = getSubject(original);
  const isLabel = key === "expression" && !Object.hasOwn(PRESENCE_TITLES, value);
  renderSubjectOptions([...new Set([...options.labels, ...(isLabel ? [value] : [])])]);
  renderExclusions(listExclusions(original).map(getExclusionName));
  setText(getElement("rule-editor-title"), options.isNew ? "New rule" : `Edit ${name}`);
  setStatusMessage(getElement("rule-error"), null);
  fields.name.value = name;
  fields.name.disabled = !options.isNew;
  fields.subject.value = JSON.stringify([key, value]);
  fields.comparison.value = "below" in original && !("above" in original) ? "below" : "above";
  for (const field of ["faces", "hold", "cooldown", "max_distance_m"]) fields[field].value = original[field] ?? "";
  if (!original.max_distance_m) fields.max_distance_m.value = "";
  for (const field of ["facing", "speaking"]) fields[field].checked = Boolean(original[field]);
  fields.zone.forEach((input, index) => { input.value = Number((original.zone[index] * 100).toFixed(4)); });
  updateVisibleFields();
  dialog.showModal();
}

fields.subject.onchange = updateVisibleFields;
getElement("cancel-rule").onclick = () => dialog.close();
// A browser cannot report an invalid field inside closed details.
form.addEventListener("invalid", ({ target }) => target.closest("details")?.toggleAttribute("open", true), { capture: true });
form.onsubmit = async (event) => {
  event.preventDefault();
  const name = fields.name.value.trim().replaceAll(/ +/g, "_");
  try {
    if (!name) throw new Error("the name is empty");
    if (options.isNew && options.isNameTaken(name)) throw new Error(`there is already a rule named ${name}`);
    const response = await sendRequest(`api/rules/${name}`, "PUT", readRule());
    dialog.close();
    options.onSaved(name, response);
  } catch (error) {
    setStatusMessage(getElement("rule-error"), `Not saved: ${error.message}.`);
  }
};
