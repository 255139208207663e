// Describes a rule's conditions: as text, and as the scale of its meter.

import { capitalize } from "./format.js";

// The titles of the values of `cue`, `gesture` and `turn`.
export const SUBJECT_TITLES = {
  cue: {
    smile: "Smile", brow_raise: "Brows raised", brow_lower: "Brows lowered", mouth_open: "Mouth open",
    eyes_closed: "Eyes closed", left_eye_closed: "Left eye closed", right_eye_closed: "Right eye closed",
  },
  gesture: {
    nod: "Nod", shake: "Head shake", long_blink: "Long blink", double_blink: "Double blink",
    wink_left: "Left wink", wink_right: "Right wink",
  },
  turn: { left: "Head turned left", right: "Head turned right", up: "Head turned up", down: "Head turned down" },
};
export const PRESENCE_TITLES = { any: "A face is there", absent: "Nobody is there" };
const FRACTION_SCALE = { min: 0.01, max: 1, step: 0.01, unit: "", decimals: 2 };
const ANGLE_SCALE = { min: 1, max: 60, step: 1, unit: "°", decimals: 0, key: "min_angle" };

// Returns [key, value] of the main condition of a rule or an exclusion, such as ["cue", "smile"].
export function getSubject(condition) {
  const key = ["cue", "gesture", "turn", "expression"].find((name) => condition[name]);
  return key ? [key, condition[key]] : ["expression", "any"];
}

// Returns the items of `unless`, each a name or a condition.
export const listExclusions = (rule) => [rule.unless ?? []].flat().filter(Boolean);

export const getExclusionName = (item) =>
  typeof item === "string" ? item : item.cue || item.turn || item.expression || "speaking";

// Returns the meter's `title`, range and format. `key` names the threshold that the slider sets, if there is one.
export function getScale(rule) {
  const [key, value] = getSubject(rule);
  if (key === "cue") return { ...FRACTION_SCALE, title: "Level", key: "above" in rule ? "above" : "below" };
  if (key === "turn") return { ...ANGLE_SCALE, title: "Angle" };
  if (["nod", "shake"].includes(rule.gesture)) return { ...ANGLE_SCALE, min: 0, title: "Movement" };
  if (key === "gesture") return { ...FRACTION_SCALE, title: "Eye closure" };
  if (!Object.hasOwn(PRESENCE_TITLES, value)) return { ...FRACTION_SCALE, min: 0, title: "Score", key: "min_score" };
  const max = Math.max(5, Math.ceil(rule.max_distance_m));
  return { min: 0, max, step: 0.1, unit: " m", decimals: 1, title: "Distance", key: "max_distance_m" };
}

export const formatLevel = (level, scale) => `${level.toFixed(scale.decimals)}${scale.unit}`;

export function describeRule(rule) {
  const [key, value] = getSubject(rule);
  const titles = SUBJECT_TITLES[key] ?? PRESENCE_TITLES;
  const title = Object.hasOwn(titles, value) ? titles[value] : capitalize(value);
  const exclusions = listExclusions(rule).map(getExclusionName).map((name) => name.replaceAll("_", " "));
  return [
    rule.cue && "below" in rule ? `${title} below ${rule.below}` : title,
    rule.faces === "all" && "on all faces",
    rule.facing && "facing the camera",
    rule.speaking && "while speaking",
    rule.max_distance_m && `within ${rule.max_distance_m} m`,
    rule.zone.join() !== "0,0,1,1" && "in a zone",
    !rule.gesture && rule.hold && `for ${rule.hold} s`,
    exclusions.length && `unless ${exclusions.join(" or ")}`,
    rule.cooldown && `at most every ${rule.cooldown} s`,
  ].filter(Boolean).join(", ");
}
