import { useComputed, useSignal } from "@preact/signals";
import { cursor } from "./cursor";
import type { Incident } from "./generated/kubetwin/v1/analysis_pb";
import { all, lookFurther, open, recorded, shown, spanOf } from "./incidents";
import { clock, day, duration, millis } from "./time";
import { view } from "./view";

const PAGE = 100;

export function Headline({ incident }: { incident: Incident }) {
  const [start, end] = [millis(incident.start), spanOf(incident)[1]];
  const isNow = useComputed(() => spanOf(incident)[0] <= cursor.value && cursor.value <= spanOf(incident)[1]);
  return (
    <>
      <span class="headline">
        <span class={`badge ${incident.severity}`}>{incident.severity}</span> <b>{incident.cause}</b>
      </span>
      <span class="faint">
        {clock(start)} · {duration(end - start)} · {incident.end ? incident.outcome : "open"}
        {isNow.value && <span class="now"> · at cursor</span>}
      </span>
    </>
  );
}

export function IncidentList() {
  const [{ isPending, error, value }, listed] = [recorded.value, useSignal(PAGE)];
  const none = all.value.length > 0 ? "The filters leave no incident." : "No incidents.";
  return (
    <nav class="incidents" aria-label="Incidents" aria-busy={isPending}>
      <h2>Incidents {value && <span class="faint">{shown.value.length}, worst first</span>}</h2>
      {value?.since && (
        <p class="faint">
          Since {day(value.since)} {clock(value.since)}.{" "}
          {isPending ? (
            "Looking further back…"
          ) : (
            <button type="button" class="link" onClick={lookFurther}>
              Look further back
            </button>
          )}
        </p>
      )}
      {shown.value.length === 0 && <p class="faint">{error ?? (value ? none : "Looking through the record…")}</p>}
      {shown.value.slice(0, listed.value).map((it) => (
        <button key={it.id} type="button" aria-current={it.id === view.incident.value} onClick={() => open(it)}>
          <Headline key={`${it.id} ${it.end?.seconds}`} incident={it} />
          <span class="summary">{it.summary}</span>
        </button>
      ))}
      {shown.value.length > listed.value && (
        <button type="button" onClick={() => (listed.value += PAGE)}>
          Show more
        </button>
      )}
    </nav>
  );
}
