// Each node's verdict on a pod that has none.

import { computed } from "@preact/signals";
import { follow, gather, twin } from "../api";
import { at, cursor } from "../cursor";
import { selectedLane, stretchAt } from "../lanes";
import { selected, view } from "../view";

const NODES_SHOWN = 30;

const isUnscheduled = computed(
  () => stretchAt(selectedLane.value?.stages ?? [], cursor.value)?.state === "unscheduled",
);

const fit = follow(() => {
  if (!isUnscheduled.value || !selected.value) return undefined;
  const { namespace, name } = selected.value;
  const set = view.policy.value ? [`nodeTaintsPolicy=${view.policy.value}`] : [];
  const request = { scope: { namespace, name }, at: at.value, set };
  return {
    about: [selected.value, set],
    when: request,
    ask: (call) => gather(twin.getFit(request, call), (it) => it.pods),
  };
});

export function Verdicts() {
  const [pod] = fit.value.value ?? [];
  if (!pod) return null;
  const nodes = pod.nodes.toSorted((a, b) => Math.sign(a.reasons.length) - Math.sign(b.reasons.length));
  return (
    <section aria-label="Each node's verdict" aria-busy={fit.value.isPending}>
      <h3>Each node's verdict{view.policy.value && `, if nodeTaintsPolicy were ${view.policy.value}`}</h3>
      <table>
        <tbody>
          {nodes.slice(0, NODES_SHOWN).map(({ name, reasons, detail }) => (
            <tr key={name}>
              <th>{name}</th>
              <td>
                {reasons.length === 0 ? <b>✓ fits</b> : `✗ ${reasons.join("; ")}`}
                {detail && <div class="faint">{detail}</div>}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {nodes.length > NODES_SHOWN && (
        <p class="faint">
          Of all {nodes.length}: {pod.message || "it fits on some."}
        </p>
      )}
    </section>
  );
}
