// The pods on screen, fetched a page at a time, and the rows that they make.

import { computed, effect, signal } from "@preact/signals";
import { follow, twin } from "./api";
import { hasRecord, spanPoints } from "./cursor";
import type { Lane, Stretch } from "./generated/kubetwin/v1/picture_pb";
import type { GetLanesResponse } from "./generated/kubetwin/v1/service_pb";
import * as incidents from "./incidents";
import { millis } from "./time";
import { idOf, type Named, selected, view } from "./view";

const PODS_NAMED_MAX = 5000;

/** What the filters and the opened incident pick. Absent if that is nothing, or not known yet. */
const picked = computed(() => {
  const incident = incidents.opened.value;
  const scope = { namespace: view.namespace.value, labelSelector: view.label.value };
  const request = {
    scope,
    node: view.node.value,
    text: view.text.value,
    groupBy: view.group.value,
    pods: [""].slice(1),
  };
  if (view.incident.value && incidents.recorded.value.isPending && !incident) return undefined;
  if (!incident && !view.cause.value) return request;
  const sources = incident ? [incident] : incidents.all.value.filter((it) => it.cause === view.cause.value);
  const pods = [...new Set(sources.flatMap((it) => it.pods))].slice(0, PODS_NAMED_MAX);
  if (pods.length > 0) return { ...request, pods };
  const [workload, node] = [sources[0]?.workloads[0]?.workload, sources[0]?.node];
  if (workload) return { ...request, scope: { ...scope, namespace: workload.namespace }, text: workload.name };
  return node ? { ...request, node } : undefined;
});

const pagesWanted = signal(1);
const expanded = signal<ReadonlySet<string>>(new Set());
const question = computed(() => JSON.stringify(picked.value));
effect(() => {
  if (question.value) pagesWanted.value = 1;
});

let fetched = { asked: "", pages: [] as GetLanesResponse[] };

export const pages = follow(() => {
  const [request, count] = [picked.value && { ...picked.value, ...spanPoints.value }, pagesWanted.value];
  if (!request || !hasRecord.value) return undefined;
  const asked = JSON.stringify(request, (_, it) => (typeof it === "bigint" ? `${it}` : it));
  const ask = async (call: { signal: AbortSignal }) => {
    const pages = fetched.asked === asked ? [...fetched.pages] : [];
    while (pages.length < count && pages.at(-1)?.next !== "") {
      pages.push(await twin.getLanes({ ...request, after: pages.at(-1)?.next }, call));
    }
    fetched = { asked, pages };
    return pages;
  };
  return { about: question.value, when: [asked, count], ask };
});

export const hasMore = computed(() => Boolean(pages.value.value?.at(-1)?.next));

export function fetchMore() {
  if (hasMore.value && !pages.value.isPending) pagesWanted.value += 1;
}

export const pods = computed(() => (pages.value.value ?? []).flatMap((page) => page.pods));
const nodes = computed(
  () => new Map((pages.value.value ?? []).flatMap((page) => page.nodes).map((it) => [it.subject?.name, it])),
);

const shortId = (id: string) => id.replace("Pod/", "");

/** The opened pods, and the selected one, which may be off screen. */
const detailed = follow(() => {
  const ids = new Set([...expanded.value, ...(selected.value?.kind === "Pod" ? [view.selected.value] : [])]);
  const request = { pods: [...ids].map(shortId), details: true, ...spanPoints.value };
  if (ids.size === 0 || !hasRecord.value) return undefined;
  return { about: "", when: request, ask: (call) => twin.getLanes(request, call) };
});

const detailsOf = (id: string) => detailed.value.value?.pods.find((it) => idOf(it.subject) === id);

export const selectedLane = computed(
  () =>
    pods.value.find((it) => idOf(it.subject) === view.selected.value) ??
    detailsOf(view.selected.value) ??
    (selected.value?.kind === "Node" ? nodes.value.get(selected.value.name) : undefined),
);

/** The selected workload, or the selected pod's. */
export const workload = computed((): Named | undefined =>
  ["Pod", "Node"].includes(selected.value?.kind ?? "") ? selectedLane.value?.workload : selected.value,
);

export function toggle(id: string) {
  const others = [...expanded.value].filter((it) => it !== id);
  expanded.value = new Set(expanded.value.has(id) ? others : [...others, id]);
}

export interface Row {
  key: string;
  role: "heading" | "node" | "pod" | "detail";
  label: string;
  /** What selecting the row selects. */
  subject?: Named;
  stretches: Stretch[];
  lane?: Lane;
  isExpanded?: boolean;
}

function rowOf(role: Row["role"], lane: Lane): Row {
  const { subject, stages } = lane;
  return { key: idOf(subject), role, label: subject?.name ?? "", subject, stretches: stages, lane };
}

function headingOf(group: string, first: Lane): Row {
  const [key, node] = [`group ${group}`, view.group.value === "node" && nodes.value.get(group)];
  if (node) return { ...rowOf("heading", node), key };
  const isWorkload = ["", "workload"].includes(view.group.value);
  const subject = isWorkload && first.workload?.kind !== "Pod" ? first.workload : undefined;
  return { key, role: "heading", label: group || `No ${view.group.value}`, subject, stretches: [] };
}

function podRows(lane: Lane): Row[] {
  const row = { ...rowOf("pod", lane), isExpanded: expanded.value.has(idOf(lane.subject)) };
  const tracks = (row.isExpanded && detailsOf(row.key)?.details) || [];
  const detail = ({ name, stretches }: Lane["details"][0]): Row => {
    return { key: `${row.key} ${name}`, role: "detail", label: name, subject: lane.subject, stretches };
  };
  return [row, ...tracks.map(detail)];
}

export const rows = computed((): Row[] => {
  const groups = new Map<string, Lane[]>();
  for (const lane of pods.value) groups.get(lane.group)?.push(lane) ?? groups.set(lane.group, [lane]);
  const isTroubled = (node: Lane) => node.stages.some((it) => it.state !== "ready");
  const isHeading = (node: Lane) => view.group.value === "node" && groups.has(node.subject?.name ?? "");
  const troubled = [...nodes.value.values()].filter((node) => isTroubled(node) && !isHeading(node));
  const heading: Row = { key: "nodes", role: "heading", label: "Nodes with trouble", stretches: [] };
  return [
    ...(troubled.length > 0 ? [heading, ...troubled.map((node) => rowOf("node", node))] : []),
    ...[...groups].flatMap(([group, lanes]) => [headingOf(group, lanes[0] as Lane), ...lanes.flatMap(podRows)]),
  ];
});

export const stretchAt = (stretches: Stretch[], time: number) => stretches.findLast((it) => millis(it.start) <= time);
