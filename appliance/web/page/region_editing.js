// Editing of a region, [x, y, width, height] from 0 to 1, by pointer or as typed percentages. Zones and the crop use it.

import { getElement } from "./dom.js";

const MIN_DRAG_FRACTION = 0.02; // a smaller new region is treated as an accidental drag
const RESIZE_HANDLE_PIXELS = 22; // side of the square at a region's lower right corner in which a drag resizes
const frameView = getElement("frame-view");

export const areEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);
const clampAndRound = (value, min, max) => Math.round(Math.min(Math.max(value, min), max) * 1000) / 1000;

function clampRegion([x, y, width, height]) {
  const [left, top] = [clampAndRound(x, 0, 0.99), clampAndRound(y, 0, 0.99)];
  return [left, top, clampAndRound(width, 0.01, 1 - left), clampAndRound(height, 0.01, 1 - top)];
}

// Shows `region` in the four inputs of `row`, and calls `onEdit` with the region after each valid change.
export function renderRegionInputs(row, region, onEdit) {
  row.querySelectorAll("input").forEach((input, index) => {
    const percentText = String(Math.round(region[index] * 100));
    // A focused input keeps what is being typed, unless its coordinate has changed: a touch drag leaves it focused.
    if (input !== document.activeElement || input.dataset.percent !== percentText) input.value = percentText;
    input.dataset.percent = percentText;
    input.onfocus = () => input.select();
    input.onchange = () => {
      if (!input.reportValidity()) return;
      const editedRegion = clampRegion(region.with(index, input.value / 100));
      input.value = Math.round(editedRegion[index] * 100);
      onEdit(editedRegion);
    };
  });
}

// Returns [x, y] as fractions of the frame view.
function getPointerPosition(event) {
  const { left, top, width, height } = frameView.getBoundingClientRect();
  return [clampAndRound((event.clientX - left) / width, 0, 1), clampAndRound((event.clientY - top) / height, 0, 1)];
}

// Returns a function from the pointer's position to the dragged region. Without a `box`, the drag draws a new one.
function createDragTransform(downEvent, box, region) {
  const [startX, startY] = getPointerPosition(downEvent);
  if (!box) return (x, y) => [Math.min(startX, x), Math.min(startY, y), Math.abs(x - startX), Math.abs(y - startY)];
  const [left, top, width, height] = region;
  const bounds = box.getBoundingClientRect();
  const handlePixels = Math.min(RESIZE_HANDLE_PIXELS, bounds.width / 3, bounds.height / 3);
  if (bounds.right - downEvent.clientX < handlePixels && bounds.bottom - downEvent.clientY < handlePixels) {
    return (x, y) => [left, top, Math.max(width + x - startX, MIN_DRAG_FRACTION), Math.max(height + y - startY, MIN_DRAG_FRACTION)];
  }
  return (x, y) => [clampAndRound(left + x - startX, 0, 1 - width), clampAndRound(top + y - startY, 0, 1 - height), width, height];
}

// Handles drags on the frame view while `panel` is shown. `getRegion(box)` returns the region of a draggable box.
// `onMove(box, region)` previews a drag, and `onEnd(box, region)` completes it, with a null region if it is discarded.
// `box` is null for a new region.
export function handleRegionDrags(panel, { getRegion, onMove, onEnd }) {
  frameView.addEventListener("pointerdown", (downEvent) => {
    const box = downEvent.target.closest(".draggable");
    // A touch outside any region scrolls the document.
    if (panel.hidden || downEvent.button !== 0 || (!box && downEvent.pointerType === "touch")) return;
    const computeRegion = createDragTransform(downEvent, box, box && getRegion(box));
    let region = null;
    frameView.setPointerCapture(downEvent.pointerId);
    frameView.onpointermove = (moveEvent) => onMove(box, (region = computeRegion(...getPointerPosition(moveEvent))));
    frameView.onpointerup = frameView.onpointercancel = ({ type }) => {
      frameView.onpointermove = frameView.onpointerup = frameView.onpointercancel = null;
      const isComplete = type === "pointerup" && region && (box || Math.min(...region.slice(2)) >= MIN_DRAG_FRACTION);
      onEnd(box, isComplete ? clampRegion(region) : null);
    };
  });
}
