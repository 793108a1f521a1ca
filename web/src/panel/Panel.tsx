// Explains the opened incident and the selection, as of the cursor.

import { follow, twin } from "../api";
import { at, cursor, hasRecord } from "../cursor";
import type { Incident } from "../generated/kubetwin/v1/analysis_pb";
import { Headline } from "../IncidentList";
import { opened } from "../incidents";
import { selectedLane, stretchAt } from "../lanes";
import { clock, millis } from "../time";
import { go, selected } from "../view";
import { Citations } from "./Citations";
import { Diff } from "./Diff";
import { Verdicts } from "./Verdicts";
import { Waterfall } from "./Waterfall";

const why = follow(() => {
  if (!selected.value || !hasRecord.value) return undefined;
  const { kind, namespace, name } = selected.value;
  const request = { kind, scope: { namespace, name }, at: at.value };
  return { about: selected.value, when: request, ask: (call) => twin.why(request, call) };
});

function IncidentStory({ incident }: { incident: Incident }) {
  const hit = incident.workloads.filter((it) => it.ready !== undefined).slice(0, 5);
  return (
    <section class="story" aria-label="Incident">
      <Headline key={`${incident.id} ${incident.end?.seconds}`} incident={incident} />
      <p>{incident.summary}</p>
      {hit.map(({ workload, ready, desired }) => (
        <p key={`${workload?.namespace}/${workload?.name}`} class="faint">
          {workload?.namespace}/{workload?.name}: {ready} of {desired} ready at its worst
        </p>
      ))}
      {incident.trigger && <Citations title="Just before" citations={[incident.trigger]} />}
    </section>
  );
}

function Why() {
  const { value, error, isPending } = why.value;
  if (!value) return <p class="faint">{error ?? "Loading…"}</p>;
  const before = value.before.map(({ seq, time, subject, summary, actor }) => {
    return { seq, time, text: `${subject?.kind} ${subject?.name}: ${summary}${actor && `, by ${actor}`}` };
  });
  return (
    <section aria-label="Why" aria-busy={isPending}>
      <p>
        <span class={`badge ${value.cause ? "critical" : "calm"}`}>{value.cause || "nothing wrong"}</span>{" "}
        <span class="faint">
          at {clock(millis(value.moment?.time))}
          {value.cause && value.since && `, since ${clock(millis(value.since))}`}
        </span>
      </p>
      <p class="verdict">{value.summary}</p>
      {value.next && (
        <p>
          <b>Next:</b> {value.next}
        </p>
      )}
      {value.causeLiesOutside && <p class="faint">The record shows what failed, and not why.</p>}
      {value.moment?.gaps.map((gap) => (
        <p key={gap.reason} class="taint">
          ⚠ The record has a gap here: {gap.reason}
        </p>
      ))}
      {value.others.map(({ relation, count }) => (
        <p key={relation} class="faint">
          The same cause: {count} more {relation}.
        </p>
      ))}
      {value.earlier.map((it) => (
        <p key={it.start?.seconds} class="faint">
          From {clock(millis(it.start))} to {clock(millis(it.end))}, {it.cause}: {it.summary}
        </p>
      ))}
      <Citations title="Evidence" citations={value.evidence} />
      <Citations title="Changed just before" citations={before} />
    </section>
  );
}

function Stage() {
  const stretch = stretchAt(selectedLane.value?.stages ?? [], cursor.value);
  if (!stretch?.state || !stretch.seq) return null;
  return (
    <Citations
      title="The bar at the cursor"
      citations={[{ seq: stretch.seq, time: stretch.start, text: stretch.state }]}
    />
  );
}

export function Panel() {
  const subject = selected.value;
  return (
    <aside class="panel" aria-label="Selection">
      <button type="button" class="link" onClick={() => go({ selected: "", incident: "", policy: "" })}>
        ← All incidents and pods
      </button>
      {opened.value && <IncidentStory incident={opened.value} />}
      {subject && (
        <>
          <h2>
            <span class="faint">{subject.kind}</span> {[subject.namespace, subject.name].filter(Boolean).join("/")}
          </h2>
          <Why />
          <Verdicts />
          <Waterfall />
          <section>
            <Stage />
          </section>
          <Diff />
        </>
      )}
    </aside>
  );
}
