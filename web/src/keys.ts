// The keys that work anywhere on the page.

import { cursor, moveTo, span, toggleLive, togglePlay, zoom } from "./cursor";
import { selectedLane } from "./lanes";
import { millis } from "./time";
import { go } from "./view";

const step = (share: number) => moveTo(cursor.value + share * Math.max(span.value[1] - span.value[0], 100));
const changes = () => selectedLane.value?.stages.map((it) => millis(it.start)) ?? [];

const ACTIONS: Record<string, (event: KeyboardEvent) => void> = {
  ArrowLeft: (event) => step(event.shiftKey ? -0.1 : -0.01),
  ArrowRight: (event) => step(event.shiftKey ? 0.1 : 0.01),
  "[": () => moveTo(changes().findLast((time) => time < cursor.value) ?? cursor.value),
  "]": () => moveTo(changes().find((time) => time > cursor.value) ?? cursor.value),
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
  p: togglePlay,
  l: toggleLive,
  "/": () => document.querySelector<HTMLElement>("input[name=text]")?.focus(),
  Escape: () => go({ selected: "", incident: "", policy: "" }),
};

export const KEYS =
  "← → move · [ ] last or next change · + − zoom · ↑ ↓ select · Enter open · P play · L live · / find";

export function onKey(event: KeyboardEvent) {
  const isTyping = (event.target as Element).matches("input:not([type=checkbox]), select");
  const action = ACTIONS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event);
}
