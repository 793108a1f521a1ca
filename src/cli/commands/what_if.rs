//! `whatif`.

use crate::analysis::words::listed;
use crate::api::alteration::Action;
use crate::api::{Alteration, WhatIfRequest, WorkloadOutcome};
use crate::cli::args::Changes;
use crate::cli::connect::Session;
use crate::cli::output::{Syntax, count, joined, note};
use crate::cli::table::{Table, say, say_wrapped};
use crate::error::{Error, Result};

const WORKLOADS_SHOWN: usize = 40;

pub async fn run(session: &mut Session, changes: &Changes) -> Result<()> {
    let (at, options) = (session.moment().await?, &session.options);
    let request = WhatIfRequest { namespace: options.scope("").namespace, at, alterations: alterations(changes)? };
    let (mut reply, standing) = joined(session.client.what_if(request).await, |it| &mut it.moment).await?;
    reply.assumptions.truncate(crate::analysis::scheduler::ASSUMPTIONS.len());
    if let Some(syntax) = Syntax::of(options)? {
        return syntax.print(&reply);
    }
    standing.announce();
    let name = |it: &WorkloadOutcome| it.workload.clone().unwrap_or_default().key().to_string();
    let sum = |of: fn(&WorkloadOutcome) -> u32| reply.workloads.iter().map(of).sum::<u32>();
    let (affected, moved) = (count(reply.workloads.len(), "workload"), count(sum(|it| it.displaced), "pod"));
    say(&format!(
        "{affected} affected: {moved} to place, {} left Pending, {} not replaced.",
        sum(|it| it.pending),
        sum(|it| it.lost)
    ))?;
    let down = Vec::from_iter(reply.workloads.iter().filter(|it| it.ready_before > 0 && it.ready_throughout == 0));
    for (is_lasting, words) in [(true, "Left with no ready pod"), (false, "No ready pod until replacements start")] {
        let names = listed(down.iter().filter(|it| (it.running_after == 0) == is_lasting).map(|it| name(it)), 5);
        (!names.is_empty()).then(|| say_wrapped("", &format!("{words}: {names}."))).transpose()?;
    }
    let mut table =
        Table::new(options, &["WORKLOAD", "READY NOW", "UNDISTURBED", "RUNNING AFTER", "PENDING", "SKEW", "WHY"]);
    for it in reply.workloads.iter().take(if options.is_wide() { usize::MAX } else { WORKLOADS_SHOWN }) {
        let skew: Vec<_> =
            it.skew.iter().map(|it| format!("{} -> {} (max {})", it.before, it.after, it.max_skew)).collect();
        let why = [
            (it.blocked > 0).then(|| format!("Budget {} blocks {}.", it.blocked_by, count(it.blocked, "eviction"))),
            (it.lost > 0).then(|| format!("No controller replaces {}.", count(it.lost, "pod"))),
            (it.pending > 0).then(|| it.pending_message.clone()),
        ];
        let counts =
            [it.ready_before, it.ready_throughout, it.running_after, it.pending].map(|count| count.to_string());
        table.push(
            [name(it)]
                .into_iter()
                .chain(counts)
                .chain([skew.join(", "), why.into_iter().flatten().collect::<Vec<_>>().join(" ")]),
        );
    }
    table.print()?;
    if reply.workloads.len() > WORKLOADS_SHOWN && !options.is_wide() {
        note(&format!("These are the {WORKLOADS_SHOWN} worst off; -o wide shows all."));
    }
    note(&reply.assumptions.join(" "));
    Ok(())
}

fn alterations(changes: &Changes) -> Result<Vec<Alteration>> {
    let new = |action: Action, target: &str, value: &str, count| Alteration {
        action: action.into(),
        target: target.into(),
        value: value.into(),
        count,
    };
    let single =
        [(Action::LoseZone, &changes.lose_zone), (Action::Drain, &changes.drain), (Action::Roll, &changes.roll)];
    let mut all: Vec<_> =
        single.iter().flat_map(|(action, targets)| targets.iter().map(|target| new(*action, target, "", 0))).collect();
    for (action, pairs) in [(Action::Taint, &changes.taint), (Action::Set, &changes.set)] {
        all.extend(pairs.chunks_exact(2).map(|pair| new(action, &pair[0], &pair[1], 0)));
    }
    for (action, texts, separator, form) in [
        (Action::AddNodes, &changes.add_nodes, ':', "NODE:COUNT"),
        (Action::Scale, &changes.scale, '=', "WORKLOAD=REPLICAS"),
    ] {
        for text in texts {
            let mut parts = text.splitn(3, separator);
            let mut next = || parts.next().unwrap_or_default();
            let (target, count) =
                (next(), next().parse().map_err(|_| Error::invalid(format!("write {text:?} as {form}")))?);
            all.push(new(action, target, next(), count));
        }
    }
    Ok(all)
}
