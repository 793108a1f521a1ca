import { effect, signal } from "@preact/signals";
import { useEffect, useRef } from "preact/hooks";
import { Clusters } from "./Clusters";
import { cursor, isLive, isPlaying, overview, toggleLive, togglePlay, zoom } from "./cursor";
import * as incidents from "./incidents";
import { clock, day, zone } from "./time";
import { change, reset, type View, view } from "./view";

const TYPING_PAUSE = 250;

const theme = signal(
  localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"),
);
effect(() => {
  document.documentElement.dataset.theme = theme.value;
});

function toggleTheme() {
  theme.value = theme.value === "dark" ? "light" : "dark";
  localStorage.setItem("theme", theme.value);
}

function Filter({ field, label }: { field: keyof View; label: string }) {
  const [input, timer, value] = [useRef<HTMLInputElement>(null), useRef(0), view[field].value];
  useEffect(() => {
    if (input.current && input.current.value.trim() !== value) input.current.value = value;
  }, [value]);
  const typed = () => {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => change({ [field]: input.current?.value.trim() }), TYPING_PAUSE);
  };
  return <input ref={input} name={field} type="search" placeholder={label} aria-label={label} onInput={typed} />;
}

function Causes() {
  const causes = new Set([view.cause.value, ...incidents.all.value.map((it) => it.cause)].filter(Boolean).sort());
  return (
    <select aria-label="Cause" value={view.cause.value} onChange={(it) => change({ cause: it.currentTarget.value })}>
      <option value="">Any cause</option>
      {[...causes].map((cause) => (
        <option key={cause}>{cause}</option>
      ))}
    </select>
  );
}

function Now() {
  const time = cursor.value;
  return (
    <time dateTime={new Date(time).toISOString()}>
      <b>{clock(time)}</b> {day(time)} {zone(time)}
    </time>
  );
}

export function Toolbar() {
  return (
    <header>
      <h1>
        <button type="button" class="plain" title="Start again" onClick={reset}>
          kubetwin
        </button>
      </h1>
      <Clusters />
      <Now />
      <div class="controls">
        <button type="button" aria-pressed={isPlaying.value} onClick={togglePlay}>
          Play
        </button>
        <button type="button" aria-pressed={isLive.value} onClick={toggleLive}>
          Live
        </button>
        <button type="button" aria-label="Zoom out" onClick={() => zoom(2)}>
          −
        </button>
        <button type="button" aria-label="Zoom in" onClick={() => zoom(0.5)}>
          +
        </button>
      </div>
      <search>
        <Filter field="text" label="Find" />
        <Filter field="namespace" label="Namespace" />
        <Filter field="label" label="Label=value" />
        <Filter field="node" label="Node" />
        <Causes />
      </search>
      <button type="button" onClick={toggleTheme}>
        {theme.value === "dark" ? "Light" : "Dark"}
      </button>
      {overview.value.error && <p role="alert">The server does not answer: {overview.value.error}</p>}
    </header>
  );
}
