// The axis, the skew track, and as many rows as fit on screen.

import { useSignal } from "@preact/signals";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { Cursor, Gaps, Ticks } from "../Axis";
import { cursor, scrub, span, zoom } from "../cursor";
import { KEYS } from "../keys";
import { fetchMore, hasMore, pages, pods, rows, toggle } from "../lanes";
import { Legend } from "../stages";
import { clock } from "../time";
import { change, idOf, view } from "../view";
import { ROW_PIXELS, RowLine } from "./RowLine";
import { SkewTrack } from "./SkewTrack";

const ROWS_AHEAD = 60;

function onRowKey(event: KeyboardEvent) {
  const choices = rows.value.filter((row) => row.subject && row.role !== "detail");
  const at = choices.findIndex((row) => idOf(row.subject) === view.selected.value);
  const move = { ArrowDown: 1, ArrowUp: -1, PageDown: 20, PageUp: -20 }[event.key];
  if (move) {
    change({ selected: idOf(choices[Math.min(Math.max(at + move, 0), choices.length - 1)]?.subject), policy: "" });
  } else if (["Enter", " "].includes(event.key) && choices[at]?.role === "pod") toggle(view.selected.value);
  else return;
  event.preventDefault();
}

function onWheel(event: WheelEvent) {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(event.deltaY > 0 ? 1.25 : 0.8);
}

function Rows() {
  const [list, top, height] = [useRef<HTMLDivElement>(null), useSignal(0), useSignal(innerHeight)];
  const [all, selectedId] = [rows.value, view.selected.value];
  const first = Math.min(Math.floor(top.value / ROW_PIXELS), Math.max(all.length - 1, 0));
  const end = first + Math.ceil(height.value / ROW_PIXELS) + 1;
  const selectedAt = all.findIndex((row) => row.subject && idOf(row.subject) === selectedId);
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => (height.value = entry?.contentRect.height ?? 0));
    if (list.current) observer.observe(list.current);
    return () => observer.disconnect();
  }, []);
  useEffect(() => {
    if (end + ROWS_AHEAD > all.length) fetchMore();
  });
  useLayoutEffect(() => {
    if (!list.current || selectedAt < 0) return;
    const [above, below] = [(selectedAt - 1) * ROW_PIXELS, (selectedAt + 2) * ROW_PIXELS - list.current.clientHeight];
    list.current.scrollTop = Math.min(Math.max(list.current.scrollTop, below), above);
  }, [selectedId, selectedAt < 0]);
  const { error, isPending } = pages.value;
  return (
    <div
      ref={list}
      class="rows"
      role="tree"
      aria-label="Pods over time"
      aria-busy={isPending}
      aria-activedescendant={selectedAt >= first && selectedAt < end ? `row-${selectedAt}` : undefined}
      tabIndex={0}
      onKeyDown={onRowKey}
      onScroll={(event) => (top.value = event.currentTarget.scrollTop)}
    >
      <div style={{ height: `${all.length * ROW_PIXELS}px`, paddingTop: `${first * ROW_PIXELS}px` }}>
        {all.slice(first, end).map((row, at) => (
          <RowLine key={row.key} row={row} number={first + at} isSelected={first + at === selectedAt} />
        ))}
        <div class="overlay">
          <Gaps span={span.value} />
          <Cursor span={span.value} />
        </div>
      </div>
      {pods.value.length === 0 && (
        <p class="faint">{error ?? (isPending ? "Loading…" : "No pod in this span matches.")}</p>
      )}
    </div>
  );
}

function Slider() {
  const [from, to] = span.value;
  return (
    <div
      class="track"
      role="slider"
      tabIndex={0}
      aria-label="Time cursor"
      aria-valuemin={from}
      aria-valuemax={to}
      aria-valuenow={cursor.value}
      aria-valuetext={clock(cursor.value)}
      onPointerDown={scrub}
    >
      <Ticks span={span.value} count={5} />
      <Cursor span={span.value} />
    </div>
  );
}

export function Timeline() {
  return (
    <section class="timeline" aria-label="Timeline" onWheel={onWheel}>
      <div class="axis">
        <label class="label">
          {pods.value.length}
          {hasMore.value && "+"} {pods.value.length === 1 ? "pod" : "pods"} by
          <select value={view.group.value} onChange={(it) => change({ group: it.currentTarget.value })}>
            <option value="">workload</option>
            <option>node</option>
            <option>zone</option>
          </select>
        </label>
        <Slider />
      </div>
      <SkewTrack />
      <Rows />
      <footer>
        <Legend />
        <p class="faint">{KEYS}</p>
      </footer>
    </section>
  );
}
