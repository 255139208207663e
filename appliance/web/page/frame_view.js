// The layout of the frame view. It shows the camera's crop, or the whole image while an editor is open.
// A region is [x, y, width, height], as fractions of the whole image.

import { getElement, setBounds } from "./dom.js";

export const WHOLE_IMAGE = [0, 0, 1, 1];
const frameView = getElement("frame-view");
const editors = new Map(); // toggle button -> the panel that it controls
let crop = WHOLE_IMAGE;
let wholeAspectRatio = 4 / 3;

function renderLayout() {
  const [x, y, width, height] = crop;
  const isEditing = frameView.classList.contains("editing");
  for (const id of ["preview-image", "face-boxes"]) setBounds(getElement(id), isEditing ? crop : WHOLE_IMAGE);
  setBounds(getElement("zones"), isEditing ? WHOLE_IMAGE : [-x / width, -y / height, 1 / width, 1 / height]);
  frameView.style.setProperty("--aspect-ratio", isEditing ? wholeAspectRatio : (wholeAspectRatio * width) / height);
}

export function updateViewCrop(state) {
  crop = state.crop;
  renderLayout();
}

export function updateViewSize(frame) {
  if (frame) wholeAspectRatio = frame.width / crop[2] / (frame.height / crop[3]);
  renderLayout();
}

// Makes `button` open and close the panel that it controls. Only one editor is open at a time.
export function registerEditor(button) {
  const panel = getElement(button.getAttribute("aria-controls"));
  editors.set(button, panel);
  button.onclick = () => {
    const openPanel = panel.hidden ? panel : null;
    for (const [eachButton, eachPanel] of editors) {
      eachPanel.hidden = eachPanel !== openPanel;
      eachButton.ariaExpanded = String(eachPanel === openPanel);
    }
    frameView.classList.toggle("editing", Boolean(openPanel));
    frameView.dataset.editor = openPanel?.id ?? "";
    renderLayout();
  };
}
