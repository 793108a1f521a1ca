import { render } from "preact";
import { needsToken, openWith } from "./api";
import { ClusterMap } from "./ClusterMap";
import { Clusters, needsCluster } from "./Clusters";
import { hasRecord, overview } from "./cursor";
import { IncidentList } from "./IncidentList";
import { onKey } from "./keys";
import { Overview } from "./Overview";
import { Panel } from "./panel/Panel";
import { Toolbar } from "./Toolbar";
import { Timeline } from "./timeline/Timeline";
import { selected, view } from "./view";
import "./theme.css";
import "./layout.css";

function TokenForm() {
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    openWith(`${new FormData(event.target as HTMLFormElement).get("token")}`);
  };
  return (
    <form class="alone" onSubmit={submit}>
      <h1>kubetwin</h1>
      <p>
        {sessionStorage.getItem("token") ? "That token does not allow reading." : "This server needs its read token."}
      </p>
      <input name="token" type="password" aria-label="Read token" autocomplete="off" required />
      <button type="submit">Open</button>
    </form>
  );
}

function Waiting() {
  const { value, error } = overview.value;
  const state = value ? "The record is empty. This page opens as soon as something is in it." : "Loading…";
  return (
    <div class="alone">
      <h1>kubetwin</h1>
      <p>{needsCluster.value ? "Choose a cluster." : (error ?? state)}</p>
      <Clusters />
    </div>
  );
}

function App() {
  if (needsToken.value) return <TokenForm />;
  if (!hasRecord.value) return <Waiting />;
  const hasPanel = selected.value !== undefined || view.incident.value !== "";
  return (
    <>
      <Toolbar />
      <Overview />
      <main class={hasPanel ? "with-panel" : ""}>
        <IncidentList />
        <div class="middle">
          <Timeline />
          <ClusterMap />
        </div>
        {hasPanel && <Panel />}
      </main>
    </>
  );
}

addEventListener("keydown", onKey);
render(<App />, document.body);
