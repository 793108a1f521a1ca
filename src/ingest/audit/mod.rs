//! Finds the changes in an entry of the API server's audit log. A response is what was stored, so a
//! request is read only where there is nothing else.

mod changes;
pub(super) mod managed;

use super::Sighting;
use super::document::Harvest;
use crate::event::{Source, WatchType, kinds};
use crate::json::{Json, Verbatim};

pub(super) fn is_entry(document: Json) -> bool {
    document.get("auditID").as_str().is_some()
}

pub(super) fn read(entry: Json, verbatim: Verbatim, harvest: &mut Harvest) -> Result<(), String> {
    let (verb, response) = (entry.get("verb").str(), entry.get("responseObject"));
    let subresource = entry.at(&["objectRef", "subresource"]).str();
    let (kind, level) = (response.get("kind").str(), entry.get("level").str());
    let skipped = match () {
        _ if entry.get("stage").str() != "ResponseComplete" => "audit entries for unfinished requests",
        _ if !matches!(verb, "create" | "update" | "patch" | "delete" | "deletecollection") => match level {
            "Metadata" => "audit entries for reads at level Metadata (replay needs writes at level RequestResponse)",
            _ => "audit entries for reads",
        },
        _ if !(200..300).contains(&entry.at(&["responseStatus", "code"]).count()) => {
            "audit entries for failed requests"
        }
        _ if is_dry_run(entry) => "audit entries for dry runs",
        _ if response.is_object() || !matches!(level, "Metadata" | "Request") => "",
        // Bodies of other kinds can hold credentials, so nobody is told to log them.
        _ if !is_about_workloads(entry.get("objectRef")) => "audit entries with no body, about other kinds",
        _ if level == "Metadata" => {
            "audit entries at level Metadata, which hold no objects (they need level RequestResponse)"
        }
        _ => "",
    };
    if !skipped.is_empty() {
        harvest.skip(skipped);
        return Ok(());
    }

    let time =
        entry.get("stageTimestamp").time().ok_or("the audit entry has no time in RFC 3339 form, with its zone")?;
    let user = Some(entry.get("impersonatedUser")).filter(|it| it.is_object()).unwrap_or(entry.get("user"));
    let sighting = Sighting {
        actor: user.get("username").str(),
        // The rest names a platform and a commit.
        user_agent: entry.get("userAgent").str().split(['/', ' ']).next().unwrap_or_default(),
        subresource,
        verbatim,
        ..Sighting::new(time, Source::Audit, WatchType::Modified)
    };
    let is_whole = matches!(subresource, "" | "status" | "ephemeralcontainers" | "resize" | "finalize")
        && (response.at(&["metadata", "uid"]).as_str().is_some() || verb.starts_with("delete") && response.is_object());
    if !is_whole {
        return match changes::patch_of(entry, time) {
            Ok(patch) => harvest.patch(entry, patch, sighting),
            Err(reason) => {
                harvest.skip(reason);
                Ok(())
            }
        };
    }
    let seen = |object: Json| Sighting { watch_type: outcome(verb, object), ..sighting };
    match verb {
        "delete" if kind == "Status" => {
            harvest.removal(entry.get("objectRef"), response.at(&["details", "uid"]).str(), sighting)
        }
        "deletecollection" => response.get("items").items().try_for_each(|item| {
            let (api_version, kind) = (response.get("apiVersion").str(), kind.trim_end_matches("List"));
            harvest.object(item, Sighting { api_version, kind, ..seen(item) })
        }),
        _ => harvest.object(response, seen(response)),
    }
}

fn is_about_workloads(reference: Json) -> bool {
    let mut kinds = [kinds::POD, kinds::NODE, "Binding"].into_iter().chain(kinds::WORKLOADS);
    kinds.any(|kind| kinds::plural(kind) == reference.get("resource").str())
}

fn is_dry_run(entry: Json) -> bool {
    let request = entry.get("requestObject");
    let query = entry.get("requestURI").str().split_once('?').unwrap_or_default().1;
    let options = request.get("deleteOptions").or(request);
    query.split('&').any(|pair| pair == "dryRun=All") || options.get("dryRun").items().any(|it| it.str() == "All")
}

/// An object is gone once nothing holds it: no grace period and no finalizer. The write that
/// removes the last finalizer therefore deletes it too.
fn outcome(verb: &str, object: Json) -> WatchType {
    let metadata = object.get("metadata");
    let is_doomed = verb.starts_with("delete") || metadata.get("deletionTimestamp").present().is_some();
    let mut finalizers = metadata.get("finalizers").items().chain(object.at(&["spec", "finalizers"]).items());
    match verb {
        "create" => WatchType::Added,
        _ if is_doomed && metadata.get("deletionGracePeriodSeconds").count() == 0 && finalizers.next().is_none() => {
            WatchType::Deleted
        }
        _ => WatchType::Modified,
    }
}
