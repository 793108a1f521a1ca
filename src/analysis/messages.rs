//! What the cluster's messages mean.

/// Whether a `FailedMount` is about a Secret or ConfigMap that the pod's author did not provide.
pub fn is_missing_volume_source(message: &str) -> bool {
    let names_source = ["secret \"", "configmap \""].iter().any(|kind| message.contains(kind));
    names_source && message.contains("\" not found") || message.contains("references non-existent")
}
