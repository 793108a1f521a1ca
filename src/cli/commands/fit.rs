//! `fit`: nodes grouped by the scheduler's reason.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::report_none;
use crate::analysis::words::listed;
use crate::api::{GetFitRequest, NodeFit, PodFit, SkewGroup};
use crate::cli::args::{Options, kind_and_name};
use crate::cli::connect::Session;
use crate::cli::output::{Document, Standing, Syntax, count, note};
use crate::cli::table::{Table, say, say_wrapped};
use crate::error::{Error, Result};

pub async fn run(session: &mut Session, words: &[String], manifest: Option<PathBuf>, set: Vec<String>) -> Result<()> {
    let manifest = manifest
        .map(|path| read_manifest(&path).map_err(|error| error.about(path.display())))
        .transpose()?
        .unwrap_or_default();
    let (at, options) = (session.moment().await?, &session.options);
    let mut pages = session
        .client
        .get_fit(GetFitRequest { scope: Some(options.scope(kind_and_name(words).1)), at, manifest, set })
        .await?
        .into_inner();
    let (mut document, mut standing) = (Syntax::of(options)?.map(|it| Document::new(it, "pods")), Standing::default());
    let (mut not_modelled, mut last) = (Vec::new(), None::<PodFit>);
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        if let Some(document) = &mut document {
            document.extend(&page.pods)?;
            continue;
        }
        for pod in page.pods {
            match &last {
                Some(last) if (&last.nodes, &last.remedy) == (&pod.nodes, &pod.remedy) => {
                    say(&format!("Pod {}/{}: the same.", pod.namespace, pod.name))?
                }
                Some(_) => say("").and_then(|()| print(&pod, options))?,
                None => {
                    standing.announce();
                    print(&pod, options)?;
                }
            }
            not_modelled
                .extend(pod.not_modelled.iter().filter(|it| !not_modelled.contains(*it)).cloned().collect::<Vec<_>>());
            last = Some(pod);
        }
    }
    match (document, last) {
        (Some(document), _) => return document.finish(&standing),
        (None, None) => report_none("unbound pods", options),
        (None, Some(_)) => note(&format!("Not modelled: {}.", not_modelled.join("; "))),
    }
    Ok(())
}

/// The first document in it that has containers, as JSON.
fn read_manifest(path: &Path) -> Result<String> {
    let mut text = String::new();
    encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(path)?).read_to_string(&mut text)?;
    let documents: Vec<serde_json::Value> =
        serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}')).map_err(|error| {
            Error::invalid(format!("not valid YAML at line {}", error.location().map_or(0, |it| it.line())))
        })?;
    let found =
        documents.iter().map(serde_json::Value::to_string).find(|document| document.contains("\"containers\":"));
    found.ok_or_else(|| Error::invalid("it holds no Pod and no workload"))
}

fn print(pod: &PodFit, options: &Options) -> Result<()> {
    let fitting = pod.nodes.iter().filter(|node| node.reasons.is_empty()).count();
    say(&format!("Pod {}/{} fits on {fitting} of {}.", pod.namespace, pod.name, count(pod.nodes.len(), "node")))?;
    let mut groups = BTreeMap::<_, Vec<&NodeFit>>::new();
    for node in &pod.nodes {
        let apart = (
            options.is_wide().then_some(&node.name),
            (pod.nodes.len() <= 12).then_some((std::cmp::Reverse(node.spread_score), &node.detail)),
        );
        groups.entry((&node.reasons, apart)).or_default().push(node);
    }
    let mut table = Table::new(options, &["NODES", "VERDICT", "DETAIL"]);
    for ((reasons, _), mut nodes) in groups {
        nodes.sort_by_key(|node| std::cmp::Reverse(node.spread_score));
        let detail = nodes[0].spread_score.map_or(nodes[0].detail.clone(), |score| format!("spread score {score}"));
        let is_typical =
            nodes.iter().all(|node| (&node.detail, node.spread_score) == (&nodes[0].detail, nodes[0].spread_score));
        let verdict = if reasons.is_empty() { "fits".into() } else { reasons.join(", ").replace("node(s) ", "") };
        table.push([
            listed(nodes.iter().map(|node| &node.name), 3),
            verdict,
            if is_typical { detail } else { format!("on {}, {detail}", nodes[0].name) },
        ]);
    }
    table.print()?;
    pod.spread
        .iter()
        .filter(|it| it.when_unsatisfiable == "DoNotSchedule")
        .try_for_each(|group| say_wrapped("", &arithmetic(group)))?;
    (!pod.remedy.is_empty()).then(|| say_wrapped("", &pod.remedy)).transpose()?;
    if pod.disagrees {
        say_wrapped("The scheduler last said: ", &pod.recorded_message)?;
        say_wrapped("The record now gives:    ", if pod.message.is_empty() { "it fits." } else { &pod.message })?;
    }
    Ok(())
}

fn arithmetic(group: &SkewGroup) -> String {
    let counts = listed(group.domains.iter().map(|domain| format!("{}={}", domain.name, domain.count)), 6);
    let pinned = match group.domains.len() < group.min_domains as usize {
        true => format!("because minDomains is {}", group.min_domains),
        false => format!(
            "in {}",
            listed(group.domains.iter().filter(|it| it.count == group.global_minimum).map(|it| &it.name), 3)
        ),
    };
    format!("Over {}: {counts}. The minimum is {}, {pinned}.", group.topology_key, group.global_minimum)
}
