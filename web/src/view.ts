// What the user is looking at. All of it is kept in the URL.

import { computed, effect, type ReadonlySignal, signal } from "@preact/signals";

const EMPTY = {
  cluster: "",
  at: "",
  from: "",
  to: "",
  live: "",
  incident: "",
  /** KIND/NAMESPACE/NAME */
  selected: "",
  namespace: "",
  label: "",
  node: "",
  cause: "",
  text: "",
  group: "",
  policy: "",
};

export type View = typeof EMPTY;
const FIELDS = Object.keys(EMPTY) as (keyof View)[];

function fromUrl(): View {
  const query = new URLSearchParams(location.search);
  return { ...EMPTY, ...Object.fromEntries(FIELDS.map((field) => [field, query.get(field) ?? ""])) };
}

const whole = signal(fromUrl());

/** A signal for each field, so that moving the cursor redraws only what follows it. */
export const view = Object.fromEntries(FIELDS.map((field) => [field, computed(() => whole.value[field])])) as Record<
  keyof View,
  ReadonlySignal<string>
>;

const url = () => `?${new URLSearchParams(Object.entries(whole.value).filter(([, value]) => value))}`;

export function change(fields: Partial<View>) {
  whole.value = { ...whole.peek(), ...fields };
}

/** A change that the browser's back button undoes. */
export function go(fields: Partial<View>) {
  history.replaceState(null, "", url());
  change(fields);
  history.pushState(null, "", url());
}

export const reset = () => go({ ...EMPTY, cluster: view.cluster.value });

addEventListener("popstate", () => {
  whole.value = fromUrl();
});

// Browsers refuse more than a few changes of address a second.
effect(() => {
  const next = url();
  const timer = setTimeout(() => history.replaceState(null, "", next), 150);
  return () => clearTimeout(timer);
});

export interface Named {
  kind: string;
  namespace: string;
  name: string;
}

export const idOf = (it: Named | undefined) => (it ? `${it.kind}/${it.namespace}/${it.name}` : "");

export const selected = computed((): Named | undefined => {
  const [kind, namespace = "", name] = view.selected.value.split("/");
  return kind && name ? { kind, namespace, name } : undefined;
});
