//! `startup`: a waterfall for each pod, and percentiles.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::report_none;
use crate::api::{GetStartupRequest, PodStartup, StartupGroup};
use crate::cli::args::{Options, kind_and_name};
use crate::cli::connect::Session;
use crate::cli::output::{Syntax, count, joined, note};
use crate::cli::table::{Table, say};
use crate::error::Result;

/// Each stage, and its letter in the waterfall.
const STAGES: [(&str, char); 7] = [
    ("gated", 'g'),
    ("unscheduled", 'u'),
    ("volumes", 'v'),
    ("sandbox", 's'),
    ("pulling", 'p'),
    ("init", 'i'),
    ("starting", 'r'),
];
const PODS_SHOWN: usize = 20;
const COLUMNS: f64 = 40.0;

pub async fn run(
    session: &mut Session,
    words: &[String],
    by: Option<String>,
    objective: Option<SignedDuration>,
) -> Result<()> {
    let ((from, to), options) = (session.span().await?, &session.options);
    let (group_by, objective_seconds) = (by.clone().unwrap_or_default(), objective.map_or(0.0, |it| it.as_secs_f64()));
    let request = GetStartupRequest {
        first_seen_until: None,
        scope: Some(options.scope(kind_and_name(words).1)),
        from,
        to,
        group_by,
        objective_seconds,
    };
    let (mut reply, standing) = joined(session.client.get_startup(request).await, |it| &mut it.moment).await?;
    if let Some(syntax) = Syntax::of(options)? {
        return syntax.print(&reply);
    } else if reply.pods.is_empty() {
        report_none("pods", options);
        return Ok(());
    }
    standing.announce();
    if by.is_none() || options.is_wide() {
        reply.pods.sort_by(|a, b| total(b).total_cmp(&total(a)));
        let shown = if options.is_wide() { reply.pods.len() } else { reply.pods.len().min(PODS_SHOWN) };
        waterfalls(&reply.pods[..shown], options)?;
        if shown < reply.pods.len() {
            note(&format!("These are the slowest {shown} of {}; -o wide shows all.", reply.pods.len()));
        }
        say("")?;
    }
    percentiles(&reply.groups, by.is_some(), options)
}

fn total(pod: &PodStartup) -> f64 {
    pod.stages.iter().map(|stage| stage.seconds).sum()
}

fn seconds(seconds: Option<f64>) -> String {
    seconds.map_or("-".into(), |it| format!("{}s", (it * 10.0).round() / 10.0))
}

fn waterfalls(pods: &[PodStartup], options: &Options) -> Result<()> {
    let headings =
        ["NAME", "GATED", "UNSCHEDULED", "VOLUMES", "SANDBOX", "PULLING", "INIT", "STARTING", "WATERFALL", "NOTE"];
    let (mut table, scale) =
        (Table::namespaced(options, &headings), COLUMNS / pods.iter().map(total).fold(COLUMNS / 2.0, f64::max));
    for pod in pods {
        let stages = STAGES.map(|(name, letter)| {
            (pod.stages.iter().find(|stage| stage.name == name).map(|stage| stage.seconds), letter)
        });
        let bar = stages.iter().flat_map(|(seconds, letter)| {
            std::iter::repeat_n(letter, (seconds.unwrap_or_default() * scale).round() as usize)
        });
        let notes = [
            pod.user_error.then(|| "user error".into()),
            pod.uncertain.then(|| "first seen after a restart".into()),
            (!pod.waiting_in.is_empty()).then(|| format!("still in {}", pod.waiting_in)),
            (pod.waiting_in.is_empty() && pod.ready_seconds.is_none()).then(|| "not seen ready".into()),
            (!pod.recreation_seconds.is_empty()).then(|| count(pod.recreation_seconds.len(), "re-creation")),
        ];
        let rest = [bar.collect(), notes.into_iter().flatten().collect::<Vec<String>>().join(", ")];
        table.push_in(
            &pod.namespace,
            [pod.name.clone()].into_iter().chain(stages.map(|(it, _)| seconds(it))).chain(rest),
        );
    }
    table.print()
}

fn percentiles(groups: &[StartupGroup], is_grouped: bool, options: &Options) -> Result<()> {
    let mut table = Table::new(
        options,
        &["GROUP", "MEASURE", "PODS", "P50", "P90", "P99", "MAX", "OBJECTIVE MET"][usize::from(!is_grouped)..],
    );
    let mut evidence = BTreeMap::<_, u32>::new();
    for group in groups {
        group.evidence.iter().for_each(|(what, pods)| *evidence.entry(what).or_default() += pods);
        for it in group.measures.iter().filter(|it| options.is_wide() || !it.name.starts_with("stage")) {
            let name = is_grouped.then(|| if group.name.is_empty() { "<none>".into() } else { group.name.clone() });
            let met =
                group.objective_met.filter(|_| it.name == "sandbox").map(|share| format!("{:.1}%", 100.0 * share));
            let figures = [it.p50, it.p90, it.p99, it.max].map(|it| seconds(Some(it)));
            table.push(
                name.into_iter()
                    .chain([it.name.clone(), it.count.to_string()])
                    .chain(figures)
                    .chain([met.unwrap_or("-".into())]),
            );
        }
    }
    table.print()?;
    evidence
        .iter()
        .for_each(|(what, pods)| note(&format!("The sandbox time of {} rests on {what}.", count(*pods, "pod"))));
    if let excluded @ 1.. = groups.iter().map(|group| group.excluded).sum::<u32>() {
        note(&format!("Left out for a user error or a restart before the record: {}.", count(excluded, "pod")));
    }
    Ok(())
}
