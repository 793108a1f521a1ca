//! `conditions`: a row for each pod, or for each condition of one pod.

use prost::Message;

use super::report_none;
use crate::api::{GetConditionsRequest, PodCondition, PodConditions};
use crate::cli::args::kind_and_name;
use crate::cli::connect::Session;
use crate::cli::output::{Document, Standing, Syntax, note};
use crate::cli::table::Table;
use crate::error::{Error, ErrorKind, Result};
use crate::event::kinds;
use crate::time::{self, Time};

const OVERVIEW: [&str; 7] = ["NAME", "SCHEDULED", "SANDBOX", "INITIALIZED", "CONTAINERS", "READY", "NOTE"];
const DETAIL: [&str; 7] = ["NAME", "CONDITION", "REPORTED", "DERIVED", "FOR", "RECORDS", "REASON"];

pub async fn run(session: &mut Session, words: &[String]) -> Result<()> {
    let (kind, name) = kind_and_name(words);
    if !kind.is_empty() && !kinds::is_named(kinds::POD, kind) {
        return Err(Error::invalid(format!("conditions are shown for pods, not for a {kind}"))
            .advise("pick a workload's pods with -l"));
    }
    let (at, options) = (session.moment().await?, &session.options);
    let mut pages = session
        .client
        .get_conditions(GetConditionsRequest { scope: Some(options.scope(name)), at })
        .await?
        .into_inner();
    let is_detailed = options.is_wide() || !name.is_empty();
    let mut table = Table::namespaced(options, if is_detailed { &DETAIL } else { &OVERVIEW });
    let mut document = Syntax::of(options)?.map(|syntax| Document::new(syntax, "pods"));
    let (mut standing, mut any_differ, mut any_stale) = (Standing::default(), false, false);
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        for encoded in page.pods {
            let pod =
                &PodConditions::decode(encoded).map_err(|error| Error::new(ErrorKind::DataLoss, error.to_string()))?;
            if let Some(document) = &mut document {
                document.extend(&[pod])?;
                continue;
            }
            any_stale |= pod.stale;
            if is_detailed {
                let known =
                    pod.conditions.iter().filter(|it| it.r#type != "DisruptionTarget" || !it.evidence.is_empty());
                known.for_each(|condition| table.push_in(&pod.namespace, detail(pod, condition, standing.time())));
            } else {
                any_differ |= pod.conditions.iter().take(5).any(|it| it.reported != it.derived);
                let statuses = pod.conditions.iter().take(5).map(status);
                table.push_in(&pod.namespace, [pod.name.clone()].into_iter().chain(statuses).chain([remark(pod)]));
            }
        }
    }
    if let Some(document) = document {
        return document.finish(&standing);
    }
    standing.announce();
    if table.is_empty() {
        report_none("pods", options);
    }
    table.print()?;
    if any_differ {
        note("A status in parentheses is what the events imply, where the cluster reported another or none.");
    }
    if any_stale {
        note("Stale: the pod's node is silent or gone, so what is derived rests on the kubelet's last word.");
    }
    Ok(())
}

fn or_dash(status: &str) -> &str {
    if status.is_empty() { "-" } else { status }
}

fn status(condition: &PodCondition) -> String {
    match (&*condition.reported, &*condition.derived) {
        (reported, derived) if reported == derived || derived.is_empty() => or_dash(reported).into(),
        ("", derived) => format!("({derived})"),
        (reported, derived) => format!("{reported} ({derived})"),
    }
}

fn remark(pod: &PodConditions) -> String {
    let disruption = pod.conditions.iter().find(|it| it.r#type == "DisruptionTarget" && it.derived == "True");
    let is_finished = matches!(&*pod.phase, "Succeeded" | "Failed");
    let blocked = pod.conditions.iter().take(5).find(|it| it.derived == "False").filter(|_| !is_finished);
    let remarks = [
        is_finished.then_some(&*pod.phase),
        pod.terminating.then_some("Terminating"),
        disruption.or(blocked).map(|condition| &*condition.derived_reason),
        pod.stale.then_some("stale"),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn detail(pod: &PodConditions, condition: &PodCondition, now: Time) -> [String; 7] {
    let since = if condition.derived.is_empty() { condition.reported_since } else { condition.derived_since };
    let words = match condition.derived.is_empty() {
        true => [&*condition.reported_reason, &condition.reported_message],
        false => [&*condition.derived_reason, &condition.derived_message],
    };
    let is_stale = pod.stale
        && !condition.derived.is_empty()
        && !matches!(&*condition.r#type, "PodScheduled" | "DisruptionTarget");
    [
        pod.name.clone(),
        condition.r#type.clone(),
        or_dash(&condition.reported).into(),
        format!("{}{}", or_dash(&condition.derived), if is_stale { ", stale" } else { "" }),
        since.map_or("-".into(), |since| time::age(now.seconds - since.seconds)),
        condition.evidence.iter().map(u64::to_string).collect::<Vec<_>>().join(","),
        words.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "),
    ]
}
