//! `skew`: a row for each constraint, or its arithmetic in full.

use super::report_none;
use crate::api::{Domain, GetSkewRequest, SkewGroup};
use crate::cli::args::{Options, kind_and_name};
use crate::cli::connect::Session;
use crate::cli::output::{Document, Standing, Syntax, count};
use crate::cli::table::{Table, say};
use crate::error::Result;

const HEADINGS: [&str; 8] = ["WORKLOAD", "KEY", "SKEW", "MAX", "STATUS", "PENDING", "LEFT OUT", "PODS PER DOMAIN"];
const DOMAINS_IN_A_ROW: usize = 5;
const NODES_NAMED: usize = 8;

pub async fn run(session: &mut Session, words: &[String]) -> Result<()> {
    let (kind, name) = kind_and_name(words);
    let (at, options) = (session.moment().await?, &session.options);
    let request = GetSkewRequest { scope: Some(options.scope(name)), at, kind: kind.into() };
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
            if name.is_empty() && !options.is_wide() {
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
        group.max_skew.to_string(),
        status(group).into(),
        group.pending.to_string(),
        count(group.excluded.iter().map(|it| it.nodes.len()).sum::<usize>(), "node"),
        domains,
    ]
}

fn explain(group: &SkewGroup, options: &Options) -> Result<()> {
    let SkewGroup { namespace, workload, workload_kind, topology_key, skew, max_skew, global_minimum, .. } = group;
    let inferred = if group.workload_inferred { " (inferred from its ReplicaSet's name)" } else { "" };
    let side = if skew > max_skew { "above" } else { "within" };
    say(&format!(
        "{workload_kind} {namespace}/{workload}{inferred}: skew {skew} over {topology_key}, {side} maxSkew {max_skew}"
    ))?;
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
