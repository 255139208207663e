// The faces of the latest frame: a bounding box in the frame view and a score card for each.

import { getElement, renderKeyedList, setBounds, setText, setTextOrHide } from "./dom.js";
import { formatCount, formatIdentifier, formatPercent } from "./format.js";
import { applyLabelStyle, renderLabelBars } from "./labels.js";

const MAX_FACE_CARDS = 12;
const MAX_DETAILED_FACES = 3; // above this face count, box tags and cards are abbreviated
const ABBREVIATED_SCORE_COUNT = 2;
const GESTURE_DISPLAY_MILLISECONDS = 2000;
const lastGestures = new Map(); // face id -> { gesture, receivedAt }
let knownGestureKeys = null; // null until the first message, whose gestures may be old

function renderBoundingBox(box, face, frame) {
  const [x, y, width, height] = face.box;
  applyLabelStyle(box, face.emotion);
  setBounds(box, [x / frame.width, y / frame.height, width / frame.width, height / frame.height]);
  box.classList.toggle("near-top", y < frame.height / 12);
  box.classList.toggle("near-right", x > frame.width * 0.7);
  setText(box.firstElementChild, frame.faces.length > MAX_DETAILED_FACES ? face.id : `${face.id} · ${face.emotion}`);
  face.landmarks.forEach(([landmarkX, landmarkY], index) => {
    const marker = box.children[index + 1] ?? box.appendChild(document.createElement("i"));
    marker.style.left = `${((landmarkX - x) / width) * 100}%`;
    marker.style.top = `${((landmarkY - y) / height) * 100}%`;
  });
}

function formatFaceSummary({ id, reason, facing, distance_m: distanceMetres, speaking }) {
  const isFacing = facing && reason !== "turned away";
  const distanceText = distanceMetres != null && `${distanceMetres.toFixed(1)}\u00a0m`;
  return [`Face ${id}`, distanceText, reason, isFacing && "facing", speaking && "speaking"].filter(Boolean).join(" · ");
}

const formatHeadPose = (pose) => Object.entries(pose ?? {}).map(([name, angle]) => `${name}\u00a0${angle}°`).join(" · ");

function formatRecentGesture(faceId) {
  const { gesture, receivedAt } = lastGestures.get(faceId) ?? {};
  return gesture && performance.now() - receivedAt < GESTURE_DISPLAY_MILLISECONDS ? formatIdentifier(gesture) : null;
}

// A null value, which is an eye cue of a small face, gets no meter: an empty one would mean an open eye.
function renderCues(parent, cues) {
  const measuredCues = Object.entries(cues ?? {}).filter(([, value]) => value !== null);
  renderKeyedList(parent, "cue-template", measuredCues, ([name]) => name, (row, [name, value]) => {
    const [meter, caption] = row.children;
    meter.value = value;
    meter.ariaLabel = formatIdentifier(name);
    setText(caption, meter.ariaLabel);
  });
}

function renderFaceCard(card, face, isAbbreviated) {
  applyLabelStyle(card, face.emotion);
  setText(card.querySelector("strong"), face.emotion);
  setText(card.querySelector(".note"), formatFaceSummary(face));
  setTextOrHide(card.querySelector(".pose"), formatHeadPose(face.pose));
  setTextOrHide(card.querySelector(".gesture"), formatRecentGesture(face.id));
  setText(card.querySelector(".confidence"), face.reason ? "" : formatPercent(face.confidence));
  let scores = Object.entries(face.scores);
  if (isAbbreviated) {
    const topScores = scores.toSorted((a, b) => b[1] - a[1]).slice(0, ABBREVIATED_SCORE_COUNT);
    scores = scores.filter((score) => topScores.includes(score));
  }
  renderLabelBars(card.querySelector(".bars"), scores.map(([label, score]) => [label, score, formatPercent(score)]));
  renderCues(card.querySelector(".cues"), isAbbreviated ? null : face.cues);
}

// The `frame` messages skip frames, so a face's card takes its gesture from the `gestures` message.
export function updateFaceGestures(events) {
  const keys = events.map((event) => JSON.stringify(event));
  events.forEach(({ face, gesture }, index) => {
    if (knownGestureKeys && !knownGestureKeys.includes(keys[index])) lastGestures.set(face, { gesture, receivedAt: performance.now() });
  });
  for (const faceId of lastGestures.keys()) if (!formatRecentGesture(faceId)) lastGestures.delete(faceId);
  knownGestureKeys = keys;
}

// `frame` is null unless the status is "ok". That case must be distinguishable from a frame with no faces.
export function renderFaces(frame) {
  const faces = (frame?.faces ?? []).toSorted((a, b) => a.id - b.id);
  const listedFaces = faces.slice(0, MAX_FACE_CARDS);
  const cardList = getElement("faces");
  const getFaceId = (face) => face.id;
  renderKeyedList(getElement("face-boxes"), "box-template", faces, getFaceId, (box, face) => renderBoundingBox(box, face, frame));
  cardList.classList.toggle("compact", faces.length > 1);
  renderKeyedList(cardList, "face-template", listedFaces, getFaceId, (card, face) => renderFaceCard(card, face, faces.length > MAX_DETAILED_FACES));
  const truncationSuffix = listedFaces.length < faces.length ? `, first ${listedFaces.length} listed` : "";
  setText(getElement("face-count"), faces.length ? formatCount(faces.length, "face") + truncationSuffix : "");
  cardList.parentElement.hidden = !faces.length;
  getElement("no-faces").hidden = faces.length > 0;
  setText(getElement("no-faces"), frame ? "Nobody in view." : "Not watching.");
}
