// The page counts time in milliseconds since the epoch, and shows it in the browser's zone.

import type { Timestamp } from "@bufbuild/protobuf/wkt";

export type Span = readonly [from: number, to: number];

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;

/** Rounds up, so that the moment includes the record that it came from. */
export function millis(time: Timestamp | undefined, otherwise = 0): number {
  return time ? Number(time.seconds) * SECOND + Math.ceil(time.nanos / 1e6) : otherwise;
}

export const clamp = (time: number, [from, to]: Span) => Math.min(Math.max(time, from), to);

const [clockFormat, dayFormat, zoneFormat] = [
  new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" }),
  new Intl.DateTimeFormat("sv", { dateStyle: "short" }),
  new Intl.DateTimeFormat("en", { timeZoneName: "short" }),
];

export const clock = (time: number) => clockFormat.format(time);
export const day = (time: number) => dayFormat.format(time);
export const zone = (time: number) => zoneFormat.formatToParts(time).at(-1)?.value;

export function duration(length: number): string {
  const seconds = Math.round(length / SECOND);
  if (length < 10 * SECOND) return `${Number((length / SECOND).toFixed(1))}s`;
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)}h` : `${Math.round(seconds / 86_400)}d`;
}

/** Where a stretch of time lies across a span, as a style. */
export function across([from, to]: Span, start: number, end = start) {
  const share = (time: number) => (100 * (clamp(time, [from, to]) - from)) / Math.max(to - from, 1);
  return { left: `${share(start)}%`, width: `${share(end) - share(start)}%` };
}
