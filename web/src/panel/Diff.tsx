// How the selected object changed from the left edge of the screen, or its creation, to the cursor.

import { computed } from "@preact/signals";
import { follow, gather, twin } from "../api";
import { at, cursor, hasRecord, point, span } from "../cursor";
import { selectedLane } from "../lanes";
import { clock, millis } from "../time";
import { selected } from "../view";
import { RecordLink } from "./Citations";

const FIELDS_SHOWN = 40;

const since = computed(() => Math.max(span.value[0], millis(selectedLane.value?.stages[0]?.start)));

const diff = follow(() => {
  if (!selected.value || !hasRecord.value || cursor.value < since.value) return undefined;
  const { kind, namespace, name } = selected.value;
  const request = { kind, scope: { namespace, name }, from: point(since.value), to: at.value };
  return {
    about: selected.value,
    when: request,
    ask: (call) => gather(twin.getDiff(request, call), (it) => it.objects),
  };
});

export function Diff() {
  const { value, isPending } = diff.value;
  if (!value) return null;
  const [object] = value;
  return (
    <section aria-label="Changes to the object" aria-busy={isPending}>
      <h3>Changes since {clock(since.value)}</h3>
      {object?.change !== "changed" && <p class="faint">{object ? `It was ${object.change}.` : "None."}</p>}
      <ul class="citations">
        {object?.fields.slice(0, FIELDS_SHOWN).map(({ path, before, after, seq, actor }) => (
          <li key={`${path} ${seq}`}>
            <code>{path}</code> {actor && `by ${actor} `}
            {seq > 0 && <RecordLink seq={seq} />}
            {before && <del>− {before}</del>}
            {after && <ins>+ {after}</ins>}
          </li>
        ))}
      </ul>
      {object && object.fields.length > FIELDS_SHOWN && (
        <p class="faint">And {object.fields.length - FIELDS_SHOWN} more.</p>
      )}
    </section>
  );
}
