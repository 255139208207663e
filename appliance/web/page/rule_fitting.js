// "Set from my face": records the neutral face and three repetitions, from which the daemon fits the thresholds.

import { resolveUrl, sendRequest } from "./api.js";
import { getElement, setText } from "./dom.js";

const REPETITION_COUNT = 3;
const PREPARATION_MILLISECONDS = 1500;
const RECORDING_MILLISECONDS = 3000;
const REST_MILLISECONDS = 2000;
const PROGRESS_INTERVAL_MILLISECONDS = 50;
const MAX_SAMPLE_COUNT = 60; // per recording, which keeps the request below the size limit
const TONE_HERTZ = { start: 880, stop: 440 };
const TONE_SECONDS = 0.15;
const INSTRUCTIONS = {
  smile: "Smile", brow_raise: "Raise your brows", brow_lower: "Lower your brows", mouth_open: "Open your mouth",
  eyes_closed: "Close your eyes", left_eye_closed: "Close your left eye", right_eye_closed: "Close your right eye",
};
const dialog = getElement("rule-fitting");
const instruction = getElement("fitting-instruction");
const startButton = getElement("start-fitting");
const closeButton = getElement("close-fitting");
let abortController = null;
let audioContext = null;

// The tones mark the steps for a user whose eyes are closed.
function playTone(frequency) {
  audioContext ??= new AudioContext();
  const oscillator = new OscillatorNode(audioContext, { frequency });
  oscillator.connect(new GainNode(audioContext, { gain: 0.15 })).connect(audioContext.destination);
  oscillator.start();
  oscillator.stop(audioContext.currentTime + TONE_SECONDS);
}

// Shows `text` for `durationMilliseconds`, and returns the cues of the largest face in each frame of that time.
async function recordStep(stream, text, durationMilliseconds, signal) {
  const samples = [];
  const startedAt = performance.now();
  stream.onmessage = ({ data }) => {
    const cues = JSON.parse(data).faces[0]?.cues;
    if (cues) samples.push(cues);
  };
  setText(instruction, text);
  for (let fraction = 0; fraction < 1; fraction = (performance.now() - startedAt) / durationMilliseconds) {
    getElement("fitting-progress").value = fraction;
    await new Promise((resolve) => setTimeout(resolve, PROGRESS_INTERVAL_MILLISECONDS));
    signal.throwIfAborted();
  }
  const stride = Math.ceil(samples.length / MAX_SAMPLE_COUNT);
  return samples.filter((_, index) => index % stride === 0);
}

async function recordFace(cue, signal) {
  const stream = new EventSource(resolveUrl("api/frames"));
  try {
    const neutralText = "Look at the camera with a relaxed face.";
    await recordStep(stream, neutralText, PREPARATION_MILLISECONDS, signal);
    const neutral = await recordStep(stream, neutralText, RECORDING_MILLISECONDS, signal);
    if (!neutral.length) throw new Error("no face was seen");
    const repetitions = [];
    for (let number = 1; number <= REPETITION_COUNT; number++) {
      if (number > 1) await recordStep(stream, "Relax.", REST_MILLISECONDS, signal);
      playTone(TONE_HERTZ.start);
      const text = `${INSTRUCTIONS[cue]} and hold (${number} of ${REPETITION_COUNT}).`;
      repetitions.push(await recordStep(stream, text, RECORDING_MILLISECONDS, signal));
      playTone(TONE_HERTZ.stop);
    }
    return { neutral, repetitions };
  } finally {
    stream.close();
  }
}

async function fitRule(name, cue) {
  abortController = new AbortController();
  const { signal } = abortController;
  closeButton.focus();
  startButton.hidden = true;
  try {
    const { rules } = await sendRequest(`api/rules/${name}/fit`, "POST", await recordFace(cue, signal));
    setText(instruction, `Done. The threshold is now ${rules[name].above.toFixed(2)}.`);
  } catch (error) {
    if (signal.aborted) return;
    setText(instruction, `Not changed: ${error.message}.`);
  }
  setText(startButton, "Try again");
  startButton.hidden = false;
}

export function openRuleFitting(name, cue) {
  setText(instruction, `First keep a relaxed face. Then, three times: ${INSTRUCTIONS[cue].toLowerCase()} at the high tone, `
    + "and relax at the low tone. It takes about 20 seconds.");
  setText(startButton, "Start");
  startButton.hidden = false;
  startButton.onclick = () => fitRule(name, cue);
  getElement("fitting-progress").value = 0;
  dialog.showModal();
}

closeButton.onclick = () => dialog.close();
dialog.onclose = () => abortController?.abort();
