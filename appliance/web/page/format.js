// Text formats for numbers, times and durations.

export const capitalize = (text) => text.replace(/^./u, (firstCharacter) => firstCharacter.toUpperCase());
export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;
export const formatIdentifier = (identifier) => identifier.replaceAll("_", " ");
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const formatTime = (time, timeStyle = "medium") => new Date(time).toLocaleTimeString([], { timeStyle });

export function formatDuration(durationSeconds) {
  if (durationSeconds < 59.5) return `${Math.round(durationSeconds)} s`;
  const minutes = Math.round(durationSeconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
