// The record's incidents, and those that the filters leave.

import { computed, effect, signal } from "@preact/signals";
import { follow, gather, twin } from "./api";
import { framed, hasRecord, isLive, point, range, startOfLast, written } from "./cursor";
import type { Incident } from "./generated/kubetwin/v1/analysis_pb";
import { clamp, millis, SECOND, type Span } from "./time";
import { go, idOf, view } from "./view";

export const SEVERITIES = ["critical", "major", "minor"];

/** The newest records are looked through first. Up to the second number, the rest follow unasked. */
const [FIRST_RECORDS, UNASKED_RECORDS] = [100_000, 3_000_000];
const reach = signal(FIRST_RECORDS);

export const lookFurther = () => (reach.value = Math.max(reach.value * 4, UNASKED_RECORDS));

export const recorded = follow(() => {
  if (!hasRecord.value) return undefined;
  const start = startOfLast(reach.value);
  const since = start > range.peek()[0] ? start : undefined;
  const request = since ? { from: point(since) } : {};
  const ask = async (call: { signal: AbortSignal }) => {
    return { since, incidents: await gather(twin.getIncidents(request, call), (it) => it.incidents) };
  };
  return { about: "", when: [isLive.value, reach.value], ask };
});

effect(() => {
  if (recorded.value.value?.since && reach.peek() < UNASKED_RECORDS) queueMicrotask(lookFurther);
});

const watched = signal(new Map<string, Incident>());

effect(() => {
  watched.value = new Map();
  if (!isLive.value) return;
  const call = new AbortController();
  const watch = async () => {
    for await (const { incidents } of twin.watchIncidents({}, { signal: call.signal })) {
      watched.value = new Map([...watched.peek(), ...incidents.map((it) => [it.id, it] as const)]);
    }
  };
  const retry = () => setTimeout(() => call.signal.aborted || watch().then(retry, retry), 2 * SECOND);
  watch().then(retry, retry);
  return () => call.abort();
});

export const all = computed(() => {
  const known = new Map((recorded.value.value?.incidents ?? []).map((it) => [it.id, it]));
  const rank = (it: Incident) => 2 * SEVERITIES.indexOf(it.severity) + (it.end ? 1 : 0);
  return [...new Map([...known, ...watched.value]).values()].sort((a, b) => rank(a) - rank(b));
});

export const shown = computed(() => {
  const [namespace, node, cause] = [view.namespace.value, view.node.value, view.cause.value];
  const text = view.text.value.toLowerCase();
  const isIn = (it: Incident) =>
    it.pods.some((pod) => pod.startsWith(`${namespace}/`)) ||
    it.workloads.some(({ workload }) => workload?.namespace === namespace);
  const mentions = (it: Incident) => [it.summary, it.cause, ...it.pods].some((it) => it.toLowerCase().includes(text));
  return all.value.filter(
    (it) => (!namespace || isIn(it)) && (!node || it.node === node) && (!cause || it.cause === cause) && mentions(it),
  );
});

export const opened = computed(() => all.value.find((it) => it.id === view.incident.value));

export const spanOf = (it: Incident): Span => [clamp(millis(it.start), range.value), millis(it.end, range.value[1])];

function leadOf(it: Incident) {
  const [namespace = "", name] = it.pods[0]?.split("/") ?? [];
  if (it.node && it.cause.startsWith("node-")) return { kind: "Node", namespace: "", name: it.node };
  return name ? { kind: "Pod", namespace, name } : it.workloads[0]?.workload;
}

/** Frames it, and puts the cursor in its middle. */
export function open(it: Incident) {
  const [start, end] = spanOf(it);
  const margin = Math.max((end - start) / 2, 10 * SECOND);
  const frame = framed(start - margin, end + margin);
  go({ ...frame, at: written((start + end) / 2), live: "", incident: it.id, selected: idOf(leadOf(it)), policy: "" });
}
