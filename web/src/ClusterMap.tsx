// Zones, nodes and pods at the cursor.

import { computed } from "@preact/signals";
import { follow, twin } from "./api";
import { at, hasRecord } from "./cursor";
import type { MapNode, MapZone } from "./generated/kubetwin/v1/picture_pb";
import type { SkewGroup } from "./generated/kubetwin/v1/view_pb";
import { pods, workload } from "./lanes";
import { letter, look } from "./stages";
import { change, go, idOf, view } from "./view";

const PODS_MAX = 400;

/** The selected workload's pods, or else those whose rows were fetched last. */
const map = follow(() => {
  const { namespace = "", name = "" } = workload.value ?? {};
  const listed = name ? [] : pods.value.slice(-PODS_MAX).map((it) => `${it.subject?.namespace}/${it.subject?.name}`);
  const request = { scope: { namespace, name }, pods: listed, at: at.value, nodeTaintsPolicy: view.policy.value };
  if (!hasRecord.value || (!name && listed.length === 0)) return undefined;
  return { about: request.scope, when: request, ask: (call) => twin.getMap(request, call) };
});

const podCount = (count: number) => `${count} pod${count === 1 ? "" : "s"}`;

const spread = computed(() => map.value.value?.groups[0]);

const select = (kind: string, namespace: string, name: string) => go({ selected: idOf({ kind, namespace, name }) });

function Pods({ node }: { node: MapNode }) {
  return (
    <div class="pods">
      {node.pods.map(({ namespace, name, stage }) => (
        <button
          key={`${namespace}/${name}`}
          type="button"
          class={look(stage)}
          aria-label={`${namespace}/${name}: ${stage}`}
          title={`${namespace}/${name}: ${stage}`}
          aria-current={view.selected.value === `Pod/${namespace}/${name}`}
          onClick={() => select("Pod", namespace, name)}
        >
          {letter(stage)}
        </button>
      ))}
      {node.podCount > node.pods.length && <span class="faint">+{node.podCount - node.pods.length}</span>}
    </div>
  );
}

function NodeBox({ node }: { node: MapNode }) {
  return (
    <div class={`node ${node.exclusion ? "excluded" : ""} ${node.taints.length > 0 ? "tainted" : ""}`}>
      <div>
        <button type="button" class="link" onClick={() => select("Node", "", node.name)}>
          {node.name}
        </button>{" "}
        {!["ready", "tainted"].includes(node.stage) && <b class="over">{node.stage || "not on record"}</b>}
      </div>
      {node.taints.map((taint) => (
        <div key={taint} class="taint" title={taint}>
          ⚠&nbsp;{taint.replace("node.kubernetes.io/", "").replace(/:(?=\w+$)/, " :")}
        </div>
      ))}
      {node.exclusion && (
        <div class="faint" title={node.exclusion}>
          Not counted: {node.exclusion.replace(/(?<=^untolerated taint).*/, "")}
        </div>
      )}
      <Pods node={node} />
    </div>
  );
}

function Zone({ zone, group }: { zone: MapZone; group?: SkewGroup }) {
  const counted = group?.domains.find((it) => it.name === zone.name)?.count;
  const figure = counted === undefined ? podCount(zone.podCount) : `counts ${counted}`;
  return (
    <div class={`zone ${zone.excluded ? "excluded" : ""}`}>
      <h3>
        {zone.name || "No zone"} <span class="faint">{zone.excluded ? "excluded" : figure}</span>
      </h3>
      {zone.nodes.map((node) => (
        <NodeBox key={node.name} node={node} />
      ))}
      {zone.nodeCount > zone.nodes.length && <p class="faint">and {zone.nodeCount - zone.nodes.length} more nodes</p>}
    </div>
  );
}

function Policy({ group }: { group: SkewGroup }) {
  const honors = (view.policy.value || group.nodeTaintsPolicy) === "Honor";
  return (
    <span class="policy">
      <b class={group.skew > group.maxSkew ? "over" : ""}>
        Skew {group.skew}, maxSkew {group.maxSkew}
      </b>
      <label>
        <input
          type="checkbox"
          checked={honors}
          onChange={() => change({ policy: view.policy.value ? "" : honors ? "Ignore" : "Honor" })}
        />
        nodeTaintsPolicy: Honor
      </label>
      {view.policy.value && <span class="badge minor">what if</span>}
    </span>
  );
}

export function ClusterMap() {
  const [{ value, error, isPending }, own] = [map.value, workload.value];
  return (
    <details class="map" open aria-busy={isPending}>
      <summary>
        <b>At the cursor</b> <span class="faint">{own ? `${own.namespace}/${own.name}` : "the pods above"}</span>
      </summary>
      {spread.value && <Policy group={spread.value} />}
      <div class="zones">
        {error && <p class="faint">{error}</p>}
        {value?.unplaced && value.unplaced.podCount > 0 && (
          <div class="zone">
            <h3>
              No node <span class="faint">{podCount(value.unplaced.podCount)}</span>
            </h3>
            <Pods node={value.unplaced} />
          </div>
        )}
        {value?.zones.map((zone) => (
          <Zone key={zone.name} zone={zone} group={spread.value} />
        ))}
      </div>
    </details>
  );
}
