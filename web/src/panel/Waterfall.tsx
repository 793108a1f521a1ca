// How long each stage of the selected pod's start-up took, up to the cursor.

import { follow, gather, twin } from "../api";
import { at, hasRecord } from "../cursor";
import { look } from "../stages";
import { across, duration, SECOND } from "../time";
import { selected } from "../view";

const startup = follow(() => {
  if (selected.value?.kind !== "Pod" || !hasRecord.value) return undefined;
  const request = { scope: { namespace: selected.value.namespace, name: selected.value.name }, to: at.value };
  return {
    about: selected.value,
    when: request,
    ask: (call) => gather(twin.getStartup(request, call), (it) => it.pods),
  };
});

export function Waterfall() {
  const pod = startup.value.value?.at(-1);
  if (!pod) return null;
  const stages = pod.stages.filter((it) => it.seconds > 0);
  const before = (count: number) => stages.slice(0, count).reduce((sum, it) => sum + it.seconds * SECOND, 0);
  return (
    <section aria-label="Start-up" aria-busy={startup.value.isPending}>
      <h3>
        Start-up{" "}
        {pod.readySeconds !== undefined && <span class="faint">ready after {duration(pod.readySeconds * SECOND)}</span>}
      </h3>
      {stages.map(({ name, seconds }, at) => (
        <div key={name} class="stage">
          <span>{name}</span>
          <span class="track">
            <span class={`bar ${look(name)}`} style={across([0, before(stages.length)], before(at), before(at + 1))} />
          </span>
          <span>{duration(seconds * SECOND)}</span>
        </div>
      ))}
      {pod.waitingIn && <p class="faint">It has not got past the {pod.waitingIn} stage.</p>}
      {pod.uncertain && <p class="faint">It was first seen after a restart, so these times may be a later start's.</p>}
    </section>
  );
}
