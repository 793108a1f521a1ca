//! `lifecycle`.

use super::report_none;
use crate::analysis::words::{duration, listed};
use crate::api::{GetLifecycleRequest, PodLifecycle};
use crate::cli::args::kind_and_name;
use crate::cli::connect::Session;
use crate::cli::output::{Syntax, clock, count, joined};
use crate::cli::table::{Table, say, say_wrapped};
use crate::error::Result;

pub async fn run(session: &mut Session, words: &[String]) -> Result<()> {
    let ((from, at), options, name) = (session.span().await?, &session.options, kind_and_name(words).1);
    let request = GetLifecycleRequest { scope: Some(options.scope(name)), at, from };
    let (reply, standing) = joined(session.client.get_lifecycle(request).await, |it| &mut it.moment).await?;
    if let Some(syntax) = Syntax::of(options)? {
        return syntax.print(&reply);
    } else if reply.pods.is_empty() && reply.clone_sets.is_empty() {
        report_none("CloneSet pods", options);
        return Ok(());
    }
    standing.announce();
    let (now, yes) = (standing.time(), |it: bool| if it { "yes" } else { "no" }.to_owned());
    let mut table = Table::namespaced(options, &["NAME", "STATE", "FOR", "READY", "AVAILABLE", "UPDATED", "NOTE"]);
    for pod in &reply.pods {
        let since = pod.states.last().and_then(|it| it.since).unwrap_or(now);
        let note = if pod.removed { "removed" } else { pod.held_by.trim_start_matches("is ") };
        let cells = [
            pod.name.clone(),
            pod.state.clone(),
            duration(now.as_nanos() - since.as_nanos()),
            yes(pod.ready),
            yes(pod.available),
            yes(pod.updated),
        ];
        table.push_in(&pod.namespace, cells.into_iter().chain([note.into()]));
    }
    table.print()?;
    say("")?;
    for pod in reply.pods.iter().filter(|_| options.is_wide() || !name.is_empty() || from.is_some()) {
        let states: Vec<_> = pod.states.iter().map(|it| format!("{} {}", clock(it.since, now), it.state)).collect();
        say_wrapped(&format!("{}: ", pod.name), &states.join(" > "))?;
    }
    for set in &reply.clone_sets {
        let stalled = if set.stalled.is_empty() {
            String::new()
        } else {
            format!(" Its rollout is not moving: {}.", set.stalled)
        };
        let counts =
            format!("{} ready, {} available and {} updated, of {}", set.ready, set.available, set.updated, set.desired);
        say_wrapped("", &format!("CloneSet {}/{}: {counts}.{stalled}", set.namespace, set.name))?;
    }
    findings(&reply.pods)
}

fn findings(pods: &[PodLifecycle]) -> Result<()> {
    let early: Vec<_> = pods.iter().filter(|pod| pod.normal_before_ready).collect();
    if !early.is_empty() {
        let named =
            listed(early.iter().map(|pod| format!("{} ({:.0}s)", pod.name, pod.normal_before_ready_seconds)), 5);
        let finding = "Every released controller does that, so it is no fault. A rule that waits for ContainersReady would have held them back.";
        say_wrapped(
            "",
            &format!(
                "{} became Normal before the containers were ready: {named}. {finding}",
                count(early.len(), "pod")
            ),
        )?;
    }
    pods.iter().filter(|pod| !pod.gates_waiting_for_normal.is_empty()).take(5).try_for_each(|pod| {
        let gates = listed(&pod.gates_waiting_for_normal, 3);
        say_wrapped(
            "",
            &format!(
                "On {}, the gate {gates} opened only after Normal. A rule that waits for Ready would deadlock there.",
                pod.name
            ),
        )
    })
}
