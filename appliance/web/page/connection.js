// Maintains the /api/live stream, and distinguishes a lost connection from a changed password.

import { clearTransientErrors, resolveUrl, sendRequest } from "./api.js";
import { getElement, setText, setTextOrHide } from "./dom.js";
import { formatTime } from "./format.js";

const STALE_TIMEOUT_MILLISECONDS = 4000; // the daemon sends a `state` message every second
const LOGIN_ERRORS = { 401: "That password is wrong", 429: "Too many wrong passwords; wait a moment" };
const RECONNECT_ADVICE = "If this lasts, check the sensor's power and network, then run “emosense doctor” on it.";
const loginForm = getElement("login");
const staleNotice = getElement("stale-notice");
let messageHandlers = [];
let disconnectHandler = null;
let stream = null;
let staleTimer = null;
let lastHeartbeatAt = null;
let isStale = false;

function resetStaleTimer() {
  clearTimeout(staleTimer);
  staleTimer = setTimeout(() => {
    showStaleNotice();
    reopenStream();
  }, STALE_TIMEOUT_MILLISECONDS);
}

function showStaleNotice() {
  const ageText = lastHeartbeatAt ? ` What you see is from ${formatTime(lastHeartbeatAt)}.` : "";
  isStale = true;
  disconnectHandler("stale");
  setTextOrHide(staleNotice, `Connection lost.${ageText} Trying again… ${RECONNECT_ADVICE}`);
}

function handleHeartbeat() {
  lastHeartbeatAt = Date.now();
  resetStaleTimer();
  clearTransientErrors(isStale);
  isStale = false;
  staleNotice.hidden = true;
}

// The stream stays closed in a hidden tab, to save the daemon's CPU time. It also stays closed while the login form
// is visible: each retry would count as a failed login, and soon trigger the rate limiter.
function reopenStream() {
  stream?.close();
  clearTimeout(staleTimer);
  if (document.hidden || !loginForm.hidden) return;
  stream = new EventSource(resolveUrl("api/live"));
  stream.addEventListener("state", handleHeartbeat);
  for (const [eventName, handleMessage] of messageHandlers) {
    stream.addEventListener(eventName, (message) => handleMessage(JSON.parse(message.data)));
  }
  stream.onerror = ({ target }) => {
    showStaleNotice();
    // EventSource does not expose the status code, so a separate request detects a 401.
    if (target.readyState === EventSource.CLOSED) sendRequest("api/state").catch(() => {});
  };
  resetStaleTimer();
}

function showLoginForm({ detail: { username } }) {
  loginForm.hidden = false;
  staleNotice.hidden = true;
  loginForm.elements.user.value = username;
  setText(getElement("login-prompt"), `The password has changed. Log in as “${username}”.`);
  isStale = true;
  disconnectHandler("unauthorized");
  reopenStream();
}

// Only XMLHttpRequest can add credentials to the browser's authentication cache, which all later requests use.
function cacheCredentials(username, password) {
  const request = new XMLHttpRequest();
  request.open("GET", resolveUrl("api/state?login"), true, encodeURIComponent(username), encodeURIComponent(password));
  request.onloadend = () => {
    loginForm.hidden = true;
    reopenStream();
  };
  request.send();
}

loginForm.onsubmit = async (event) => {
  event.preventDefault();
  const [username, password] = [loginForm.elements.user.value, loginForm.elements.password.value];
  const credentials = btoa(String.fromCharCode(...new TextEncoder().encode(`${username}:${password}`)));
  const response = await fetch(resolveUrl("api/state"), { headers: { Authorization: `Basic ${credentials}` } }).catch(() => null);
  loginForm.elements.password.value = "";
  if (response?.ok) return cacheCredentials(username, password);
  setText(getElement("login-prompt"), `${LOGIN_ERRORS[response?.status] ?? "The sensor did not answer"}. Log in as “${username}”.`);
};

// `handlers` holds [SSE event name, function] pairs. `onDisconnect` is called with "stale" or "unauthorized".
export function subscribeToLiveStream(handlers, onDisconnect) {
  [messageHandlers, disconnectHandler] = [handlers, onDisconnect];
  document.addEventListener("visibilitychange", reopenStream);
  addEventListener("connection-limit", () => isStale || reopenStream());
  addEventListener("unauthorized", showLoginForm);
  reopenStream();
}
