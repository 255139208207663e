// HTTP requests to the daemon, and the display of their errors.

import { getElement, setTextOrHide } from "./dom.js";

const SLOW_READ_MILLISECONDS = 1500;
const SLOW_WRITE_MILLISECONDS = 250;
const TRANSIENT_ERROR_MILLISECONDS = 8000;
const VALIDATION_STATUS_CODES = [400, 403];
const CONFLICT_STATUS_CODE = 409;
const conflictElements = new Set(); // those that show an error caused by the sensor's status
let lastSensorStatus = null;
const transientErrorTimestamps = new Map(); // element -> performance.now() when it began to show a transient error

// `status` is the HTTP status code, or 0 for a network error. `settingKeys` lists the rejected "section.key" names.
class RequestError extends Error {
  constructor(message, status, settingKeys = []) {
    super(message);
    this.status = status;
    this.settingKeys = settingKeys;
  }
}

// Omits any credentials in the document's URL, because fetch() rejects a URL that contains them.
export const resolveUrl = (route) => new URL(route, location.origin + location.pathname);

// Returns the items of a header that holds a comma-separated list of percent-encoded values.
const parseListHeader = (response, name) => response.headers.get(name)?.split(",").map(decodeURIComponent) ?? [];

// Returns the parsed JSON response, or throws a RequestError. Status 401 also dispatches "unauthorized".
// A browser opens at most six connections per host, and each tab's live stream holds one. A slow request therefore
// dispatches "connection-limit", which makes this tab reopen its stream behind the queued requests.
export async function sendRequest(route, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json" };
  const slowRequestTimer = setTimeout(
    () => dispatchEvent(new Event("connection-limit")),
    method === "GET" ? SLOW_READ_MILLISECONDS : SLOW_WRITE_MILLISECONDS,
  );
  const response = await fetch(resolveUrl(route), { method, headers, body: JSON.stringify(body) })
    .catch(() => {
      throw new RequestError("the sensor did not answer", 0);
    })
    .finally(() => clearTimeout(slowRequestTimer));
  const payload = await response.json().catch(() => ({ error: `the answer was ${response.status}` }));
  if (response.ok && !payload.error) return payload;
  if (response.status === 401) {
    const [username = ""] = parseListHeader(response, "Emosense-User");
    dispatchEvent(new CustomEvent("unauthorized", { detail: { username } }));
  }
  throw new RequestError(payload.error, response.status, parseListHeader(response, "Emosense-Setting-Keys"));
}

// Shows `text` in `element`, or hides the element if `text` is null. The message stays until it is replaced, unless
// `error` is given and is not a validation error: clearConflictErrors or clearTransientErrors removes those.
export function setStatusMessage(element, text, error = null) {
  setTextOrHide(element, text);
  conflictElements.delete(element);
  transientErrorTimestamps.delete(element);
  if (error?.status === CONFLICT_STATUS_CODE) conflictElements.add(element);
  else if (error && !VALIDATION_STATUS_CODES.includes(error.status)) transientErrorTimestamps.set(element, performance.now());
}

// Hides the errors with status 409 once the sensor's status or its storage fault changes, such as "paused" after a resume.
export function clearConflictErrors({ status, demo, faults }) {
  const sensorStatus = `${status} ${demo} ${faults.storage}`;
  if (sensorStatus !== lastSensorStatus) for (const element of conflictElements) setStatusMessage(element, null);
  lastSensorStatus = sensorStatus;
}

// Hides the transient errors that have expired, or all of them if `hasReconnected`.
export function clearTransientErrors(hasReconnected) {
  for (const [element, shownAt] of transientErrorTimestamps) {
    if (hasReconnected || performance.now() - shownAt > TRANSIENT_ERROR_MILLISECONDS) setStatusMessage(element, null);
  }
}

// Sends a user-initiated request. Returns the response, or null after showing the error prefixed by `description`.
export async function sendCommand(description, route, body, method = "POST") {
  setStatusMessage(getElement("command-error"), null);
  try {
    return await sendRequest(route, method, body);
  } catch (error) {
    setStatusMessage(getElement("command-error"), `${description}: ${error.message}.`, error);
    // This notice overlays the content, so it always expires. A lasting cause is also listed as a fault.
    transientErrorTimestamps.set(getElement("command-error"), performance.now());
    return null;
  }
}
