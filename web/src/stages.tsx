// How each state looks. Each has a pattern or a letter as well as a colour.

const LOOKS: Record<string, string> = {
  "not ready": "not-ready",
  True: "ready",
  False: "false",
  Unknown: "silent",
  running: "not-ready",
  waiting: "false",
  cordoned: "tainted",
  gated: "unscheduled",
  starting: "not-ready",
};

const POD_STAGES = [
  "unscheduled",
  "volumes",
  "sandbox",
  "pulling",
  "init",
  "not ready",
  "ready",
  "terminating",
  "completed",
  "failed",
];

export const look = (state: string) => `look look-${LOOKS[state] ?? state.replace(/[^a-z]/g, "")}`;

const SIGNS: Record<string, string> = { ready: "✓", True: "✓", False: "✗", Unknown: "?", tainted: "⚠", silent: "?" };

export const letter = (stage: string) => SIGNS[stage] ?? stage.charAt(0).toUpperCase();

export function Legend() {
  return (
    <ul class="legend" aria-label="Stages">
      {POD_STAGES.map((stage) => (
        <li key={stage}>
          <span class={look(stage)}>{letter(stage)}</span> {stage}
        </li>
      ))}
      <li>
        <span class="look gap" /> gap
      </li>
    </ul>
  );
}
