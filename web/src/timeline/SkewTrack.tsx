// The selected workload's skew, beside its limit.

import { computed } from "@preact/signals";
import { Cursor } from "../Axis";
import { follow, gather, twin } from "../api";
import { cursor, hasRecord, scrub, span, spanPoints } from "../cursor";
import type { SkewGroup } from "../generated/kubetwin/v1/view_pb";
import { workload } from "../lanes";
import { across, clamp, clock, millis } from "../time";
import { idOf } from "../view";

/** In thousandths of the track. */
const LABEL_WIDTH = 90;
const TRACKS_MAX = 3;
const workloadId = computed(() => idOf(workload.value));

const history = follow(() => {
  const [kind, namespace, name] = workloadId.value.split("/");
  const { from, to } = spanPoints.value;
  if (!name || !hasRecord.value) return undefined;
  const request = { scope: { namespace, name }, kind, from, at: to };
  return {
    about: workloadId.value,
    when: request,
    ask: (call) => gather(twin.getSkew(request, call), (it) => it.groups),
  };
});

function AtCursor({ group }: { group: SkewGroup }) {
  const skew = group.history?.series.findLast((it) => millis(it.time) <= cursor.value)?.skew;
  return <b class={(skew ?? 0) > group.maxSkew ? "over" : ""}>Skew {skew ?? "–"}</b>;
}

function Chart({ group }: { group: SkewGroup }) {
  const [{ series = [], stretches = [] } = {}, [from, to]] = [group.history, span.value];
  const top = Math.max(group.maxSkew, ...series.map((it) => it.skew)) * 1.25;
  const x = (time: number) => (1000 * (clamp(time, span.value) - from)) / Math.max(to - from, 1);
  const steps = series.map(
    (it, at) => `${at === 0 ? "M" : "H"}${x(millis(it.time))}${at === 0 ? " " : "V"}${top - it.skew}`,
  );
  return (
    <div class="track" onPointerDown={scrub}>
      {stretches.map(({ began, end, peak }) => (
        <span
          key={began?.seq}
          class="excess"
          style={across(span.value, millis(began?.time), millis(end, to))}
          title={`From ${clock(millis(began?.time))}: ${began?.detail || began?.trigger}`}
        >
          {x(millis(end, to)) - x(millis(began?.time)) > LABEL_WIDTH && `skew ${peak}`}
        </span>
      ))}
      <svg viewBox={`0 0 1000 ${top}`} preserveAspectRatio="none" role="img" aria-label="Skew over time">
        <path class="limit" d={`M0 ${top - group.maxSkew}H1000`} />
        {steps.length > 0 && <path d={`${steps.join("")}H1000`} />}
      </svg>
      <span class="limit" style={{ bottom: `${Math.min((100 * group.maxSkew) / top, 62)}%` }}>
        maxSkew {group.maxSkew}
      </span>
      <Cursor span={span.value} />
    </div>
  );
}

export function SkewTrack() {
  const peak = (group: SkewGroup) => Math.max(0, ...(group.history?.series ?? []).map((it) => it.skew - group.maxSkew));
  const groups = (history.value.value ?? []).toSorted((a, b) => peak(b) - peak(a)).slice(0, TRACKS_MAX);
  return (
    <>
      {groups.map((group) => (
        <div key={`${group.topologyKey} ${group.selector} ${group.seq}`} class="skew">
          <div class="label" title={`${group.workload}: ${group.selector} over ${group.topologyKey}`}>
            <AtCursor group={group} />
            <span class="faint">
              {group.workload} by {group.topologyKey.split("/").at(-1)}
            </span>
          </div>
          <Chart group={group} />
        </div>
      ))}
    </>
  );
}
