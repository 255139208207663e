// The camera preview, fetched one image at a time while the user has enabled it and the tab is visible.

import { resolveUrl } from "./api.js";
import { getElement, setText } from "./dom.js";

const RETRY_DELAY_MILLISECONDS = 1000;
const INDICATOR_HOLD_MILLISECONDS = 4000; // the daemon's hold after the last request, plus one heartbeat
const toggleButton = getElement("toggle-preview");
const image = getElement("preview-image");
let state = null;
let isRequested = false;
let isLoading = false;
let ownViewEndsAt = 0; // until this performance.now(), `state.watched` may result from this tab's own requests

const isPreviewActive = () => isRequested && Boolean(state?.preview) && state.status === "ok" && !document.hidden;

function getStatusText() {
  if (isPreviewActive()) return "Live picture, never stored. The status LED, and every open page, show that it is being watched.";
  if (state?.watched) return "Someone is watching the camera's picture.";
  return state ? "Outlines only: no picture leaves the sensor." : "";
}

function renderPreview() {
  if (isPreviewActive() && !isLoading) {
    isLoading = true;
    ownViewEndsAt = performance.now() + INDICATOR_HOLD_MILLISECONDS;
    image.src = resolveUrl(`api/preview.jpg?${Date.now()}`);
  } else if (!isPreviewActive() && !image.hidden) {
    isLoading = false;
    image.removeAttribute("src");
  }
  image.hidden = !isPreviewActive();
  setText(toggleButton, isRequested ? "Hide picture" : "Show picture");
  setText(getElement("preview-status"), getStatusText());
  getElement("preview-status").classList.toggle("active", Boolean(state?.watched));
  getElement("viewer-notice").hidden = !state?.watched || isPreviewActive() || performance.now() < ownViewEndsAt;
}

function loadNextImage() {
  isLoading = false;
  renderPreview();
}

// `newState` is null while the connection is lost.
export function updatePreviewState(newState) {
  state = newState;
  if (state) toggleButton.hidden = !state.preview;
  renderPreview();
}

image.onload = loadNextImage;
image.onerror = () => setTimeout(loadNextImage, RETRY_DELAY_MILLISECONDS);
toggleButton.onclick = () => {
  isRequested = !isRequested;
  renderPreview();
};
document.addEventListener("visibilitychange", renderPreview);
