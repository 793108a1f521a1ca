//! Incidents written up in Markdown, for a post-mortem. Times are UTC.

use std::fmt::Write;

use super::words::{count, duration, listed};
use crate::api::{Gap, Incident};
use crate::time::{SECOND, Time};

const INCIDENTS_MAX: usize = 50;

/// Cluster text stays text: nothing in it can start a link, a tag, an emphasis or a table cell.
fn text(raw: &str) -> String {
    let mut escaped = String::new();
    for character in raw.chars() {
        escaped.extend("\\`*_[]<>|#&~!$@".contains(character).then_some('\\'));
        escaped.push(if character.is_control() { ' ' } else { character });
    }
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}

fn full(time: Option<Time>) -> String {
    time.map_or("an unknown time".into(), |time| time.timestamp().strftime("%F %T").to_string())
}

pub fn write(incidents: &[Incident], related: &[Incident], (from, to): (Time, Time), gaps: &[Gap]) -> String {
    let mut out = String::new();
    let level = if let [only] = incidents {
        out += &format!("# Incident {}: {}\n\n", only.id, only.cause);
        "##"
    } else {
        let open = incidents.iter().filter(|it| it.end.is_none()).count();
        out += &format!("# Incidents from {} to {} UTC\n\n", full(Some(from)), full(Some(to)));
        out += &format!("The record shows {}, of which {open} had not ended.\n\n", count(incidents.len(), "incident"));
        "###"
    };
    for incident in incidents.iter().take(INCIDENTS_MAX) {
        if incidents.len() > 1 {
            out += &format!("## {}: {} ({})\n\n", incident.id, incident.cause, incident.severity);
        }
        section(incident, related, to, level, &mut out).expect("a string grows");
    }
    out.extend(
        (incidents.len() > INCIDENTS_MAX).then(|| format!("Only the worst {INCIDENTS_MAX} are written up.\n\n")),
    );
    out += "## Gaps in the record\n\n";
    out.extend(
        gaps.iter().map(|gap| format!("- From {} to {}: {}.\n", full(gap.from), full(gap.to), text(&gap.reason))),
    );
    out + if gaps.is_empty() { "None in this span.\n" } else { "" }
}

fn section(incident: &Incident, related: &[Incident], now: Time, level: &str, out: &mut String) -> std::fmt::Result {
    let (start, lasted) =
        (incident.start, duration(incident.end.unwrap_or(now).as_nanos() - incident.start.unwrap_or(now).as_nanos()));
    let ending = match &*incident.outcome {
        "" => format!("was still open {lasted} later, at the end of the span"),
        "recovered" => format!("recovered after {lasted}"),
        "pods deleted" => {
            format!("ended after {lasted}, when the pods were deleted; nothing shows that the fault was fixed")
        }
        "node removed" => format!("ended after {lasted}, when the node was removed"),
        _ => format!("was last reported {lasted} later; the record does not show how it ended"),
    };
    writeln!(out, "{} It began at {} UTC and {ending}.", text(&incident.summary), full(start))?;
    for other in related {
        if other.id == incident.follows {
            writeln!(out, "It followed from incident {} ({}).", other.id, other.cause)?;
        } else if other.follows == incident.id {
            writeln!(out, "It led to incident {}: {}", other.id, text(&other.summary))?;
        }
    }
    writeln!(out, "\n{level} Impact\n")?;
    for impact in &incident.workloads {
        let Some((workload, ready)) = impact.workload.as_ref().zip(impact.ready) else { continue };
        let (name, degraded) =
            (text(&workload.key().to_string()), duration((impact.degraded_seconds * SECOND as f64) as i64));
        match ready < impact.desired {
            true => writeln!(
                out,
                "- {name}: {ready} of {} pods ready at worst, and below that target for {degraded}.",
                impact.desired
            )?,
            false => writeln!(out, "- {name}: all {} pods stayed ready.", impact.desired)?,
        }
    }
    match incident.pod_count {
        0 => writeln!(out, "- No pod was down.")?,
        pods => writeln!(out, "- {}: {}.", count(pods, "pod"), text(&listed(&incident.pods, 10)))?,
    }

    writeln!(out, "\n{level} Timeline and evidence\n\n| Time (UTC) | What | Record |\n|---|---|---|")?;
    let trigger =
        incident.trigger.iter().map(|it| (it.time, 0, format!("Just before: {}", text(&it.text)), it.seq.to_string()));
    let cited = incident.evidence.iter().map(|it| (it.time, 2, text(&it.text), it.seq.to_string()));
    let ends = [
        Some((start, 1, "**Began**".into(), String::new())),
        incident.end.map(|end| (Some(end), 3, format!("**Ended**: {}", incident.outcome), String::new())),
    ];
    let mut rows: Vec<_> = trigger.chain(cited).chain(ends.into_iter().flatten()).collect();
    rows.sort_by_key(|(time, order, ..)| (time.or(start).map(|time| time.seconds), *order));
    for (time, _, what, seq) in rows {
        writeln!(
            out,
            "| {} | {what} | {seq} |",
            time.map(|time| time.timestamp().strftime("%T").to_string()).unwrap_or_default()
        )?;
    }
    // The advice is the product's own text, with its code spans.
    writeln!(
        out,
        "\n**Next:** {}\n",
        if incident.next.contains('`') { incident.next.clone() } else { text(&incident.next) }
    )
}
