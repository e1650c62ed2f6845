// Numbers as people read them.

export const number = (value, digits = 3) => String(Number(value.toPrecision(digits)));

export const percent = (value) => `${number(100 * value)}%`;

export function duration(seconds) {
  if (seconds === 0) return "0";
  if (seconds < 1) return `${number(1000 * seconds, 2)} ms`;
  if (seconds < 120) return `${number(seconds, seconds < 10 ? 2 : 3)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${number(seconds / 3600, 2)} h`;
  return `${number(seconds / 86400, 2)} d`;
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${number(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const shortKey = (fingerprint) => fingerprint.split("-").slice(0, 2).join("-");

export const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
