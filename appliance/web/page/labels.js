// Label styles. Each label has a name and an icon as well as a colour, so none is identified by colour alone.

import { renderKeyedList, setText } from "./dom.js";

const EYES_PATH = "M9 9.5v.6M15 9.5v.6";
const LOW_EYES_PATH = "M9 11v.3M15 11v.3";
const ICON_PATHS = new Map([
  ["neutral", `${EYES_PATH}M8.7 15.2h6.6`],
  ["happy", `${EYES_PATH}M7.8 13.8a4.6 4.6 0 0 0 8.4 0`],
  ["surprise", "M9 8.5v.6M15 8.5v.6M12 12.8a2 2.4 0 1 0 .01 0"],
  ["sad", `${EYES_PATH}M8.3 16.6a4.4 4.4 0 0 1 7.4 0`],
  ["anger", `${LOW_EYES_PATH}M7.2 7.8l3.2 1.5M16.8 7.8l-3.2 1.5M9 16.4a5 5 0 0 1 6 0`],
  ["disgust", "M7.8 8.6l2.2 1.3-2.2 1.2M16.2 8.6l-2.2 1.3 2.2 1.2M8 16l2-1.3 2 1.3 2-1.3 2 1.3"],
  ["fear", `${LOW_EYES_PATH}M7 8.6l3-1.6M17 8.6l-3-1.6M8.6 17a3.5 3.2 0 0 1 6.8 0z`],
  ["contempt", "M9 9.5v.6M13.8 9.8h2.4M9 15.8c3 .2 5.2-.3 6.8-2"],
  ["unsure", "M9.4 9.4a2.7 2.7 0 1 1 4 2.4c-.9.5-1.4 1-1.4 2M12 16.8v.1"],
  ["absent", ""],
  ["sensor gesture", "M6.5 12h2l2-4 3 8 2-4h2"],
  ["sensor paused", "M9.5 8.5v7M14.5 8.5v7"],
  ["sensor resumed", "M10 8.5l5.5 3.5-5.5 3.5z"],
  ["sensor fault", "M12 7v6M12 16.8v.1"],
  ["sensor recovered", "M8 12.3l2.8 2.8 5.2-6"],
]);
const CUSTOM_LABEL_ICON_PATH = "M12 7l1.5 3.3 3.5.4-2.6 2.4.7 3.5-3.1-1.8-3.1 1.8.7-3.5L7 10.7l3.5-.4z";

// Sets `data-label`, which selects the colour of `element`, and draws the icon in its .label-icon, if it has one.
export function applyLabelStyle(element, label) {
  if (element.dataset.label === label) return;
  element.dataset.label = label;
  const icon = element.querySelector(".label-icon");
  if (!icon) return;
  const pathData = ICON_PATHS.get(label) ?? CUSTOM_LABEL_ICON_PATH;
  icon.innerHTML = `<svg viewBox="0 0 24 24" aria-hidden="true"><circle cx="12" cy="12" r="10.5"/><path d="${pathData}"/></svg>`;
}

// Renders one bar per [label, fraction of the full width, value text] in `bars`.
export function renderLabelBars(parent, bars) {
  renderKeyedList(parent, "bar-template", bars, ([label]) => label, (row, [label, fraction, valueText]) => {
    applyLabelStyle(row, label);
    setText(row.firstElementChild, label);
    row.querySelector("i").style.width = `${fraction * 100}%`;
    setText(row.lastElementChild, valueText);
  });
}
