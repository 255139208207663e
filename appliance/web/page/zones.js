// The ignore zone editor. Zones are created, moved and resized by pointer or typed as percentages, and each edit is
// saved immediately. A zone is [x, y, width, height], as fractions of the whole image, whatever its crop.

import { sendCommand } from "./api.js";
import { getElement, renderKeyedList, setBounds, setText, setTextOrHide } from "./dom.js";
import { registerEditor } from "./frame_view.js";
import { areEqual, handleRegionDrags, renderRegionInputs } from "./region_editing.js";

const DEFAULT_ZONE = [0.4, 0.4, 0.2, 0.2];
let editableZones = []; // created in the web UI
let fixedZones = []; // from detector.ignore
let appliedZones = []; // the editable zones that the daemon last reported
let failedZones = null; // those of the last request, if it failed
let activeDrag = null; // { index, zone } of the zone that is being dragged
let saveQueue = Promise.resolve();
let pendingSaveCount = 0;

function renderZoneBoxes() {
  const displayedZones = activeDrag ? editableZones.toSpliced(activeDrag.index, 1, activeDrag.zone) : editableZones;
  const namedZones = [...fixedZones.map((zone) => [zone, "Ignored by settings"]), ...displayedZones.map((zone, index) => [zone, `Zone ${index + 1}`])];
  renderKeyedList(getElement("zones"), "box-template", namedZones, (_, index) => index, (box, [zone, name], index) => {
    setBounds(box, zone);
    box.classList.toggle("draggable", index >= fixedZones.length);
    setText(box.firstElementChild, name);
  });
}

function renderZoneRow(row, zone, zoneIndex) {
  setText(row.firstElementChild, `Zone ${zoneIndex + 1}`);
  renderRegionInputs(row, zone, (editedZone) => saveZones(editableZones.with(zoneIndex, editedZone)));
  row.lastElementChild.ariaLabel = `Remove zone ${zoneIndex + 1}`;
  row.lastElementChild.onclick = () => {
    getElement("add-zone").focus();
    saveZones(editableZones.toSpliced(zoneIndex, 1));
  };
}

function renderZones() {
  renderZoneBoxes();
  renderKeyedList(getElement("zone-list"), "zone-template", editableZones, (_, index) => index, renderZoneRow);
}

// Requests are serialized through `saveQueue`, so the last edit wins. A failed edit is reverted.
function saveZones(zones) {
  editableZones = zones;
  pendingSaveCount += 1;
  renderZones();
  saveQueue = saveQueue.then(async () => {
    const state = await sendCommand("Saving the zones", "api/zones", { zones });
    [appliedZones, failedZones] = state ? [state.zones, null] : [appliedZones, zones];
    pendingSaveCount -= 1;
    if (pendingSaveCount) return;
    editableZones = appliedZones;
    renderZones();
  });
}

export function updateZones(state) {
  // After a storage error, the zones are in force, and the daemon retries the write until the fault clears.
  const isUnsaved = state.faults.storage && areEqual(state.zones, failedZones);
  setTextOrHide(getElement("zone-status"), isUnsaved ? `These zones are in force, but not saved: ${state.faults.storage}.` : null);
  appliedZones = state.zones;
  if (pendingSaveCount || activeDrag || areEqual([editableZones, fixedZones], [state.zones, state.fixed_zones])) return;
  [editableZones, fixedZones] = [state.zones, state.fixed_zones];
  renderZones();
}

// A new zone, which has no box yet, gets the index past the end.
const getZoneIndex = (box) => (box ? box.dataset.key - fixedZones.length : editableZones.length);

handleRegionDrags(getElement("zone-editor"), {
  getRegion: (box) => editableZones[getZoneIndex(box)],
  onMove(box, zone) {
    activeDrag = { index: getZoneIndex(box), zone };
    renderZoneBoxes();
  },
  onEnd(box, zone) {
    activeDrag = null;
    if (zone) saveZones(editableZones.toSpliced(getZoneIndex(box), 1, zone));
    renderZoneBoxes();
  },
});

getElement("add-zone").onclick = () => {
  saveZones([...editableZones, DEFAULT_ZONE]);
  getElement("zone-list").lastElementChild.querySelector("input").focus();
};

registerEditor(getElement("edit-zones"));
