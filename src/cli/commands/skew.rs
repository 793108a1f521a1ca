//! `skew`: a row for each constraint, or its arithmetic in full.

use super::report_none;
use crate::analysis::words::duration;
use crate::api::{Domain, GetSkewRequest, SkewGroup, SkewHistory, SkewStretch};
use crate::cli::args::{Options, kind_and_name};
use crate::cli::connect::Session;
use crate::cli::output::{Document, Standing, Syntax, clock, count};
use crate::cli::table::{Table, say};
use crate::error::Result;
use crate::time::Time;

const HEADINGS: [&str; 8] = ["WORKLOAD", "KEY", "SKEW", "MAX", "STATUS", "PENDING", "LEFT OUT", "PODS PER DOMAIN"];
const DOMAINS_IN_A_ROW: usize = 5;
const NODES_NAMED: usize = 8;

pub async fn run(session: &mut Session, words: &[String], topology_key: Option<String>) -> Result<()> {
    let (kind, name) = kind_and_name(words);
    let ((from, at), options) = (session.span().await?, &session.options);
    // A span with only an end starts with the record.
    let from = from.or(options.to.map(|_| Time::from_seconds(0).into()));
    let topology_key = topology_key
        .map(|key| if key == "zone" { "topology.kubernetes.io/zone".into() } else { key })
        .unwrap_or_default();
    let request = GetSkewRequest { scope: Some(options.scope(name)), at, kind: kind.into(), from, topology_key };
    let mut pages = session.client.get_skew(request).await?.into_inner();
    let mut document = Syntax::of(options)?.map(|syntax| Document::new(syntax, "groups"));
    let (mut table, mut standing, mut shown) = (Table::namespaced(options, &HEADINGS), Standing::default(), 0);
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        if let Some(document) = &mut document {
            document.extend(&page.groups)?;
            continue;
        }
        for group in &page.groups {
            if shown == 0 {
                standing.announce();
            }
            if let Some(history) = &group.history {
                (shown > 0).then(|| say("")).transpose()?;
                recount(group, history, standing.time())?;
            } else if name.is_empty() && !options.is_wide() {
                table.push_in(&group.namespace, row(group));
            } else {
                (shown > 0).then(|| say("")).transpose()?;
                explain(group, options)?;
            }
            shown += 1;
        }
    }
    match document {
        Some(document) => return document.finish(&standing),
        None if shown == 0 => report_none("topology spread constraints", options),
        None => {}
    }
    table.print()
}

fn status(group: &SkewGroup) -> &'static str {
    match (group.skew > group.max_skew, group.when_unsatisfiable == "DoNotSchedule") {
        _ if group.domains.is_empty() => "NoDomains",
        _ if group.max_skew == 0 => {
            if group.domains.iter().filter(|it| it.count > 0).count() == 1 {
                "OneDomain"
            } else {
                "-"
            }
        }
        (true, true) => "Exceeded",
        (true, false) => "Exceeded (soft)",
        (false, _) => "Within",
    }
}

fn row(group: &SkewGroup) -> [String; 8] {
    let domain = |Domain { name, count, ready }: &Domain| match ready == count {
        true => format!("{name}={count}"),
        false => format!("{name}={count} ({ready} ready)"),
    };
    let domains = if group.domains.len() <= DOMAINS_IN_A_ROW {
        group.domains.iter().map(domain).collect::<Vec<_>>().join(", ")
    } else {
        let (counts, ready) = (group.domains.iter().map(|it| it.count), group.domains.iter().map(|it| it.ready));
        let (least, most) = (counts.clone().min().unwrap_or_default(), counts.clone().max().unwrap_or_default());
        format!(
            "{least} to {most} in {} domains ({} of {} ready)",
            group.domains.len(),
            ready.sum::<u32>(),
            counts.sum::<u32>()
        )
    };
    [
        format!("{}/{}", group.workload_kind.to_lowercase(), group.workload),
        group.topology_key.rsplit('/').next().unwrap_or_default().into(),
        group.skew.to_string(),
        if group.max_skew == 0 { "-".into() } else { group.max_skew.to_string() },
        status(group).into(),
        group.pending.to_string(),
        count(group.excluded.iter().map(|it| it.nodes.len()).sum::<usize>(), "node"),
        domains,
    ]
}

fn explain(group: &SkewGroup, options: &Options) -> Result<()> {
    let SkewGroup { namespace, workload, workload_kind, topology_key, skew, max_skew, global_minimum, .. } = group;
    let inferred = if group.workload_inferred { " (inferred from its ReplicaSet's name)" } else { "" };
    let side = if *max_skew == 0 {
        "with no limit".into()
    } else {
        format!("{} maxSkew {max_skew}", if skew > max_skew { "above" } else { "within" })
    };
    say(&format!("{workload_kind} {namespace}/{workload}{inferred}: skew {skew} over {topology_key}, {side}"))?;
    say(&format!(
        "Counts {} with {}, nodeAffinityPolicy {}, nodeTaintsPolicy {} (record {})",
        group.selector, group.when_unsatisfiable, group.node_affinity_policy, group.node_taints_policy, group.seq
    ))?;
    let mut table = Table::new(options, &["DOMAIN", "PODS", "READY", "OVER MINIMUM"]);
    for Domain { name, count, ready } in &group.domains {
        table.push([name.clone(), count.to_string(), ready.to_string(), (count - global_minimum).to_string()]);
    }
    table.print()?;
    if group.domains.len() < group.min_domains as usize {
        let found = count(group.domains.len(), "eligible domain");
        say(&format!("With {found} and minDomains {}, the minimum counts as 0.", group.min_domains))?;
    }
    for exclusion in &group.excluded {
        let named = if options.is_wide() { usize::MAX } else { NODES_NAMED };
        let mut nodes = exclusion.nodes.iter().take(named).cloned().collect::<Vec<_>>().join(", ");
        nodes.extend((exclusion.nodes.len() > named).then(|| format!(" and {} more", exclusion.nodes.len() - named)));
        nodes.extend((exclusion.pods > 0).then(|| format!(", with {}", count(exclusion.pods, "pod"))));
        say(&format!("Left out: {nodes} ({})", exclusion.reason))?;
    }
    if group.pending > 0 {
        say(&format!("No node yet: {} of {}", group.pending, count(group.pods, "pod")))?;
    }
    Ok(())
}

fn recount(group: &SkewGroup, history: &SkewHistory, now: Time) -> Result<()> {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    const COLUMNS: i64 = 60;
    let SkewGroup { namespace, workload, workload_kind, topology_key, max_skew, .. } = group;
    let limit = if *max_skew == 0 { String::new() } else { format!(", maxSkew {max_skew}") };
    say(&format!("{workload_kind} {namespace}/{workload} over {topology_key}{limit}"))?;
    let points: Vec<_> =
        history.series.iter().map(|point| (point.time.unwrap_or(now).as_nanos(), point.skew)).collect();
    let (start, peak) =
        (points.first().map_or(0, |first| first.0), points.iter().map(|point| point.1).max().unwrap_or_default());
    let edge = |column: i64| start + (now.as_nanos() - start) / COLUMNS * column;
    let bar = |column| {
        let first = points.partition_point(|point| point.0 <= edge(column)).saturating_sub(1);
        let worst = points[first..]
            .iter()
            .enumerate()
            .take_while(|(at, point)| *at == 0 || point.0 <= edge(column + 1))
            .map(|(_, point)| point.1)
            .max();
        BARS[(worst.unwrap_or_default() as usize * 8).div_ceil(peak.max(1) as usize)]
    };
    say(&format!(
        "  {} {} {}   peak {peak}",
        clock(Some(Time::from_nanos(start)), now),
        (0..COLUMNS).map(bar).collect::<String>(),
        clock(Some(now), now)
    ))?;
    for stretch in &history.stretches {
        let began = stretch.began.clone().unwrap_or_default();
        let length = duration(stretch.end.unwrap_or(now).as_nanos() - began.time.unwrap_or(now).as_nanos());
        let counts: String =
            stretch.domains.iter().map(|domain| format!(" {}={}", domain.name, domain.count)).collect();
        let open = if stretch.end.is_none() { " and still" } else { "" };
        say(&format!("  Above from {} for {length}{open}, up to {}:{counts}", clock(began.time, now), stretch.peak))?;
        say(&format!(
            "    Began with: {}{}{} (record {})",
            began.trigger,
            if began.detail.is_empty() { "" } else { ": " },
            began.detail,
            began.seq
        ))?;
    }
    let is_rollout = |it: &SkewStretch| it.began.as_ref().is_some_and(|began| began.trigger == "rollout");
    if history.stretches.iter().any(is_rollout) && !group.selector.contains("-hash") {
        say("  Old and new pods were counted together. `matchLabelKeys: [pod-template-hash]` spreads each revision.")?;
    }
    match &history.illegal_placements[..] {
        [] if history.placements == 0 || group.when_unsatisfiable != "DoNotSchedule" => Ok(()),
        [] => say(&format!("  Every placement was legal when it was made ({}).", count(history.placements, "binding"))),
        illegal => illegal.iter().try_for_each(|it| {
            say(&format!(
                "  At {} {}, making a skew of {}. The scheduler may have seen it otherwise (record {}).",
                clock(it.time, now),
                it.detail,
                it.skew,
                it.seq
            ))
        }),
    }
}
