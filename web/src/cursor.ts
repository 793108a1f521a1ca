// The record's range, the span on screen, and the one time cursor.

import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { computed, effect, signal } from "@preact/signals";
import { follow, twin } from "./api";
import { clamp, HOUR, millis, SECOND, type Span } from "./time";
import { change, view } from "./view";

const OPENING_SPAN = HOUR;
/** In a busy cluster the page opens on less, so that it opens at once. */
const OPENING_RECORDS = 150_000;
const NARROWEST = 2 * SECOND;
/** How long playing takes to cross the screen. */
const CROSSING = 30 * SECOND;

export const isLive = computed(() => view.live.value !== "");
export const isPlaying = signal(false);

const beat = signal(0);
setInterval(() => {
  if (isLive.value || !overview.value.value?.to) beat.value += 1;
}, SECOND);

export const overview = follow(() => ({ about: "", when: beat.value, ask: (call) => twin.getOverview({}, call) }));

/** A span that tells its readers only when an end has moved. */
function steady(span: () => Span) {
  const [from, to] = [computed(() => span()[0]), computed(() => span()[1])];
  return computed((): Span => [from.value, to.value]);
}

const known = signal(overview.value.value);
effect(() => {
  known.value = overview.value.value ?? known.peek();
});

export const hasRecord = computed(() => known.value?.to !== undefined);
export const gaps = computed(() => known.value?.gaps ?? []);
export const activity = computed(() => known.value?.activity ?? []);
export const range = steady(() => [millis(known.value?.from), millis(known.value?.to)]);

/** About when the last so many records began. */
export function startOfLast(records: number) {
  const [[start, end], parts] = [range.peek(), activity.peek()];
  let left = records;
  const part = parts.findLastIndex((count) => {
    left -= count;
    return left < 0;
  });
  return part < 0 ? start : start + Math.floor(((end - start) * (part - left / (parts[part] ?? 1))) / parts.length);
}

const openingLength = computed(() =>
  Math.max(Math.min(OPENING_SPAN, range.value[1] - startOfLast(OPENING_RECORDS)), NARROWEST),
);

const parsed = (text: string, otherwise: number) => clamp(Date.parse(text) || otherwise, range.value);
export const written = (time: number) => new Date(time).toISOString();

export const span = steady(() => {
  const end = range.value[1];
  if (isLive.value) {
    const length = Date.parse(view.to.value) - Date.parse(view.from.value);
    return [clamp(end - (length > 0 ? length : openingLength.value), range.value), end];
  }
  const to = parsed(view.to.value, end);
  return [Math.min(parsed(view.from.value, to - openingLength.value), to), to];
});

export const cursor = computed(() => (isLive.value ? range.value[1] : parsed(view.at.value, span.value[1])));

/** The record's ends are finer than a millisecond, and a time outside them is refused. */
export function point(time: number) {
  const [start, end] = range.peek();
  const exact = time >= end ? known.peek()?.to : time <= start ? known.peek()?.from : undefined;
  return { point: { case: "time" as const, value: exact ?? timestampFromMs(Math.round(time)) } };
}

export const at = computed(() => point(cursor.value));
export const spanPoints = computed(() => ({ from: point(span.value[0]), to: point(span.value[1]) }));

/** As much of a span as fits in the record, slid inside it. */
export function framed(from: number, to: number) {
  const [start, end] = range.value;
  const length = Math.min(Math.max(to - from, NARROWEST), end - start);
  const left = clamp(from, [start, end - length]);
  return { from: written(left), to: written(left + length) };
}

/** The screen turns over if the time is off it. */
export function moveTo(wanted: number) {
  const [time, [from, to]] = [clamp(Math.round(wanted), range.value), span.value];
  const shift = time < from || time > to ? time - (from + to) / 2 : 0;
  change({ at: written(time), live: "", ...framed(from + shift, to + shift) });
}

export function zoom(factor: number, around = cursor.value) {
  const [from, to] = span.value.map((end) => around + (end - around) * factor) as [number, number];
  change({ at: written(clamp(cursor.value, [from, to])), ...framed(from, to) });
}

export function toggleLive() {
  isPlaying.value = false;
  if (isLive.value) moveTo(cursor.value);
  else change({ live: "1", at: "" });
}

export function togglePlay() {
  if (!isPlaying.value) moveTo(cursor.value >= span.value[1] ? span.value[0] : cursor.value);
  isPlaying.value = !isPlaying.value;
}

effect(() => {
  if (!isPlaying.value) return;
  const timer = setInterval(() => {
    moveTo(cursor.value + Math.max(((span.value[1] - span.value[0]) * 50) / CROSSING, 1));
    isPlaying.value = cursor.value < range.value[1];
  }, 50);
  return () => clearInterval(timer);
});

/** For an element as wide as a span: pressing and dragging on it gives times. */
export function dragging(over: () => Span, take: (time: number, first: number) => void) {
  return (down: PointerEvent) => {
    if (down.button !== 0) return;
    const [box, [from, to]] = [(down.currentTarget as Element).getBoundingClientRect(), over()];
    const time = (event: PointerEvent) =>
      clamp(from + ((event.clientX - box.left) / box.width) * (to - from), [from, to]);
    const held = new AbortController();
    addEventListener("pointermove", (event) => take(time(event), time(down)), { signal: held.signal });
    for (const end of ["pointerup", "pointercancel"])
      addEventListener(end, () => held.abort(), { signal: held.signal });
    take(time(down), time(down));
  };
}

export const scrub = dragging(() => span.value, moveTo);
