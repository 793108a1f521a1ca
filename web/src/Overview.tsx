// The whole record in one strip. Dragging across it chooses the span on screen.

import { Cursor, Gaps, Ticks } from "./Axis";
import { activity, dragging, framed, moveTo, range, span, written } from "./cursor";
import { SEVERITIES, shown, spanOf } from "./incidents";
import { across, clock, day, duration } from "./time";
import { change } from "./view";

const MARKS_MAX = 500;

const choose = dragging(
  () => range.value,
  (time, first) => {
    if (Math.abs(time - first) <= (range.value[1] - range.value[0]) / 200) return moveTo(time);
    change({ ...framed(Math.min(time, first), Math.max(time, first)), at: written(time), live: "" });
  },
);

function Activity() {
  const [parts, most] = [activity.value, Math.max(1, ...activity.value)];
  const outline = parts.map((records, part) => `V${1 - Math.sqrt(records / most)}H${part + 1}`).join("");
  return (
    <svg viewBox={`0 0 ${parts.length} 1`} preserveAspectRatio="none" role="img" aria-label="Records over time">
      <path d={`M0 1${outline}V1Z`} />
    </svg>
  );
}

export function Overview() {
  const whole = range.value;
  return (
    <section class="overview" aria-label="The whole record">
      <p>
        <b>Whole record</b> {duration(whole[1] - whole[0])}
        <br />
        from {day(whole[0])} {clock(whole[0])}
      </p>
      <div class="strip" onPointerDown={choose} title="Drag to choose a span">
        <Activity />
        <Gaps span={whole} />
        <Ticks span={whole} count={8} />
        {shown.value.slice(0, MARKS_MAX).map((it) => (
          <span
            key={it.id}
            class={`mark ${it.severity}`}
            style={{ ...across(whole, ...spanOf(it)), top: `${17 + 8 * SEVERITIES.indexOf(it.severity)}px` }}
            title={`${it.severity}: ${it.summary}`}
          />
        ))}
        <span class="frame" style={across(whole, ...span.value)} />
        <Cursor span={whole} />
      </div>
    </section>
  );
}
