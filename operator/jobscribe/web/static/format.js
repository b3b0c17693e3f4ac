// Numbers and names as the command line words them. Times are UTC, as in the run's files.

export const MASTER = -1;

export function size(bytes) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 59.95) return `${Math.max(seconds, 0).toFixed(1)}s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes}m${whole % 60}s` : `${Math.floor(minutes / 60)}h${minutes % 60}m`;
}

export const count = (number) => number.toLocaleString("en");
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const day = (iso) => iso.slice(0, 10);
export const clock = (iso) => iso.slice(11, 23);
export const moment = (iso) => `${day(iso)} ${iso.slice(11, 19)}`;
export const workerTitle = (worker) => (worker === MASTER ? "master" : `worker ${worker}`);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const orBlank = (value, format) => (value == null ? "" : format(value));

/** The reverse of a worker's name in an address or a field. Null for anything else. */
export function parseWorker(text) {
  const word = (text ?? "").trim().toLowerCase();
  return word === "master" ? MASTER : /^\d{1,9}$/.test(word) ? Number(word) : null;
}

export const workerWord = (worker) => (worker === MASTER ? "master" : String(worker));
