// Cited records. Each opens into the record itself.

import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { useSignal } from "@preact/signals";
import { explain, twin } from "../api";
import { moveTo } from "../cursor";
import { clock, millis } from "../time";

interface Cited {
  seq: bigint;
  time?: Timestamp;
  text: string;
}

async function recordText(seq: bigint) {
  const { json, source, actor, events = [] } = (await twin.getRecord({ seq })).record ?? {};
  const content = json ? JSON.stringify(JSON.parse(json), null, 1) : events.map((it) => it.message).join("\n");
  return `From ${source}${actor ? `, by ${actor}` : ""}\n${content}`;
}

export function RecordLink({ seq }: { seq: bigint }) {
  const text = useSignal("");
  const toggle = async () => {
    text.value = text.value ? "" : await recordText(seq).catch(explain);
  };
  return (
    <>
      <button type="button" class="link" aria-expanded={text.value !== ""} onClick={toggle}>
        record {`${seq}`}
      </button>
      {text.value && <pre>{text.value}</pre>}
    </>
  );
}

export function Citations({ title, citations }: { title: string; citations: Cited[] }) {
  if (citations.length === 0) return null;
  return (
    <>
      <h3>{title}</h3>
      <ul class="citations">
        {citations.map(({ seq, time, text }) => (
          <li key={`${seq} ${text}`}>
            {time && (
              <button type="button" class="link" title="Move the cursor here" onClick={() => moveTo(millis(time))}>
                {clock(millis(time))}
              </button>
            )}{" "}
            {text} <RecordLink seq={seq} />
          </li>
        ))}
      </ul>
    </>
  );
}
