//! Requests that change an object without showing it, each as a patch to that object.

use serde_json::{Value, json};

use crate::json::{self, Json};
use crate::time::Time;

/// The usual one. An eviction does not show the pod's own.
const GRACE_SECONDS: i64 = 30;

/// The patch, or why the entry is skipped.
pub(super) fn patch_of(entry: Json, time: Time) -> Result<Value, &'static str> {
    let (request, response, reference) =
        (entry.get("requestObject"), entry.get("responseObject"), entry.get("objectRef"));
    let second = Time::from_seconds(time.seconds);
    let identified = |uid: Json, mut patch: Value| {
        uid.as_str().into_iter().for_each(|uid| patch["metadata"]["uid"] = uid.into());
        Ok(patch)
    };
    match (entry.get("verb").str(), reference.get("subresource").str()) {
        _ if request.get("kind").str() == "Binding" => {
            let scheduled = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": second, "reason": null, "message": null});
            let status = json!({"conditions": [scheduled], "nominatedNodeName": null});
            let spec = json!({"nodeName": request.at(&["target", "name"]).str()});
            identified(request.at(&["metadata", "uid"]), json!({"spec": spec, "status": status}))
        }
        ("create", "eviction") => {
            let options = request.get("deleteOptions");
            let grace = options.get("gracePeriodSeconds").int().unwrap_or(GRACE_SECONDS).clamp(0, i32::MAX.into());
            let metadata = json!({"deletionTimestamp": Time::from_seconds(time.seconds + grace), "deletionGracePeriodSeconds": grace});
            let disrupted = json!({"type": "DisruptionTarget", "status": "True", "lastTransitionTime": second,
                "reason": "EvictionByEvictionAPI", "message": "Eviction API: evicting"});
            identified(
                options.at(&["preconditions", "uid"]),
                json!({"metadata": metadata, "status": {"conditions": [disrupted]}}),
            )
        }
        (_, "scale") if response.get("kind").str() == "Scale" => {
            let replicas = response.at(&["spec", "replicas"]).count();
            identified(response.at(&["metadata", "uid"]), json!({"spec": {"replicas": replicas}}))
        }
        ("patch", "status") if !response.is_object() && request.get("status").is_object() => {
            identified(request.at(&["metadata", "uid"]), json!({"status": json::to_value(request.get("status"))}))
        }
        _ if response.is_object() => Err("audit entries that store no object"),
        _ => Err("audit entries with no response body (they need level RequestResponse)"),
    }
}
