// What is drawn along any span of time: its ticks, its gaps and the cursor.

import { scaleTime } from "d3-scale";
import { cursor, gaps } from "./cursor";
import { across, clock, day, millis, type Span } from "./time";

function label(time: number, step: number) {
  const text = clock(time);
  if (text === "00:00:00") return day(time);
  if (step < 1000) return `${text.slice(3)}.${Math.floor((time % 1000) / 100)}`;
  return step % 60_000 === 0 ? text.slice(0, 5) : text;
}

export function Ticks({ span, count }: { span: Span; count: number }) {
  const ticks = scaleTime().domain(span).ticks(count).map(Number);
  const step = (ticks[1] ?? Number.NaN) - (ticks[0] ?? 0);
  const fitting = ticks.filter((time) => span[1] - time >= (span[1] - span[0]) / count / 2);
  return (
    <>
      {fitting.map((time) => (
        <span key={time} class="tick" style={{ left: across(span, time).left }}>
          {label(time, step)}
        </span>
      ))}
    </>
  );
}

export function Gaps({ span }: { span: Span }) {
  const spans = gaps.value.map((gap) => [millis(gap.from, span[0]), millis(gap.to, span[1]), gap.reason] as const);
  return (
    <>
      {spans
        .filter(([from, to]) => from < span[1] && to > span[0])
        .map(([from, to, reason]) => (
          <span key={`${from} ${reason}`} class="gap" style={across(span, from, to)} title={`Gap: ${reason}`} />
        ))}
    </>
  );
}

export function Cursor({ span }: { span: Span }) {
  return <span class="cursor" style={{ left: across(span, cursor.value).left }} />;
}
