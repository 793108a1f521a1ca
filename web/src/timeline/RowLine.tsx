import { cursor, scrub, span } from "../cursor";
import { type Row, stretchAt, toggle } from "../lanes";
import { letter, look } from "../stages";
import { across, clock, duration, millis } from "../time";
import { change, idOf } from "../view";

export const ROW_PIXELS = 18;

function Bars({ row }: { row: Row }) {
  const troubles = row.lane?.troubles ?? [];
  const bar = (stretch: Row["stretches"][0], at: number) => {
    const [start, end] = [millis(stretch.start), millis(row.stretches[at + 1]?.start, span.value[1])];
    if (!stretch.state || end < span.value[0] || start > span.value[1]) return undefined;
    const overlap = (it: (typeof troubles)[0]) =>
      Math.min(millis(it.end, end), end) - Math.max(millis(it.start), start);
    const trouble = troubles.find((it) => overlap(it) > (end - start) / 2);
    const words = [stretch.state, stretch.detail || trouble?.cause].filter(Boolean).join(": ");
    const title = [
      `${words}, from ${clock(start)} for ${duration(end - start)}`,
      trouble?.summary,
      `Record ${stretch.seq}`,
    ];
    const looks = `bar ${look(stretch.state)} ${trouble ? "troubled" : ""}`;
    return (
      <span key={start} class={looks} style={across(span.value, start, end)} title={title.filter(Boolean).join("\n")}>
        <span>{words === "ready" ? "" : words}</span>
      </span>
    );
  };
  return <>{row.stretches.map(bar)}</>;
}

function StateAtCursor({ row }: { row: Row }) {
  const state = stretchAt(row.stretches, cursor.value)?.state ?? "";
  if (!state) return <span class="look" />;
  return (
    <span class={look(state)} role="img" aria-label={state} title={`At the cursor: ${state}`}>
      {letter(state)}
    </span>
  );
}

/** Replicas differ at the end of their names, so that is the part to keep. */
function Name({ row }: { row: Row }) {
  const text = row.label;
  const cut = row.role === "pod" ? Math.max(text.length - 6, 0) : text.length;
  return (
    <span class="name" title={text}>
      <span>{text.slice(0, cut)}</span>
      <span>{text.slice(cut)}</span>
    </span>
  );
}

export function RowLine({ row, number, isSelected }: { row: Row; number: number; isSelected: boolean }) {
  return (
    <div
      id={`row-${number}`}
      class={`row ${row.role}`}
      role="treeitem"
      tabIndex={-1}
      aria-level={{ heading: 1, node: 2, pod: 2, detail: 3 }[row.role]}
      aria-selected={isSelected}
      aria-expanded={row.isExpanded}
      onPointerDown={() => row.subject && !isSelected && change({ selected: idOf(row.subject), policy: "" })}
    >
      <div class="label">
        {row.role === "pod" && (
          <button
            type="button"
            class="plain"
            tabIndex={-1}
            aria-label="Conditions and containers"
            onClick={() => toggle(row.key)}
          >
            {row.isExpanded ? "▾" : "▸"}
          </button>
        )}
        <Name row={row} />
        <StateAtCursor row={row} />
      </div>
      <div class="track" onPointerDown={scrub}>
        <Bars row={row} />
      </div>
    </div>
  );
}
