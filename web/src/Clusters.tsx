// The menu of a server that has several clusters.

import { computed } from "@preact/signals";
import { follow, twin } from "./api";
import { view } from "./view";

const status = follow(() => ({ about: "", ask: (call) => twin.status({}, call) }));
const clusters = computed(() => status.value.value?.clusters ?? []);
const picked = computed(() => clusters.value.filter((it) => it.picked));

export const needsCluster = computed(() => picked.value.length > 1);

/** The page is loaded afresh, at the same time. */
function open(cluster: string) {
  const fields = { cluster, at: view.at.value, from: view.from.value, to: view.to.value, live: view.live.value };
  location.assign(`?${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`);
}

export function Clusters() {
  if (clusters.value.length < 2) return null;
  const current = needsCluster.value ? "" : picked.value[0]?.name;
  return (
    <select aria-label="Cluster" value={current} onChange={(it) => open(it.currentTarget.value)}>
      {needsCluster.value && <option value="">Cluster</option>}
      {clusters.value.map(({ name }) => (
        <option key={name}>{name}</option>
      ))}
    </select>
  );
}
