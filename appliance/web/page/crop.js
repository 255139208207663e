// The editor of camera.crop. Each edit is saved immediately.

import { sendCommand } from "./api.js";
import { getElement, setBounds } from "./dom.js";
import { registerEditor, WHOLE_IMAGE } from "./frame_view.js";
import { areEqual, handleRegionDrags, renderRegionInputs } from "./region_editing.js";

const cropBox = getElement("crop-box");
const cropRow = getElement("crop-row");
let displayedCrop = WHOLE_IMAGE;
let appliedCrop = WHOLE_IMAGE; // as the daemon last reported it
let draggedCrop = null;
let saveQueue = Promise.resolve();
let pendingSaveCount = 0;

function renderCrop() {
  const isCropped = !areEqual(displayedCrop, WHOLE_IMAGE);
  cropBox.hidden = !isCropped && !draggedCrop;
  setBounds(cropBox, draggedCrop ?? displayedCrop);
  renderRegionInputs(cropRow, displayedCrop, saveCrop);
  getElement("remove-crop").disabled = !isCropped;
}

// Requests are serialized through `saveQueue`, so the last edit wins. A failed edit is reverted.
function saveCrop(crop) {
  displayedCrop = crop;
  pendingSaveCount += 1;
  renderCrop();
  saveQueue = saveQueue.then(async () => {
    const settings = await sendCommand("Saving the crop", "api/settings", { camera: { crop } }, "PATCH");
    pendingSaveCount -= 1;
    updateCrop({ crop: settings?.camera.crop ?? appliedCrop });
  });
}

export function updateCrop({ crop }) {
  appliedCrop = crop;
  if (pendingSaveCount || draggedCrop || areEqual(crop, displayedCrop)) return;
  displayedCrop = crop;
  renderCrop();
}

handleRegionDrags(getElement("crop-editor"), {
  getRegion: () => displayedCrop,
  onMove(_box, crop) {
    draggedCrop = crop;
    renderCrop();
  },
  onEnd(_box, crop) {
    draggedCrop = null;
    if (crop) saveCrop(crop);
    else renderCrop();
  },
});

getElement("remove-crop").onclick = () => {
  getElement("edit-crop").focus();
  saveCrop(WHOLE_IMAGE);
};
registerEditor(getElement("edit-crop"));
renderCrop();
