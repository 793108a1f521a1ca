//! The pod that a manifest would make, without storing anything.

use super::{check_counts, metadata_of, pod};
use crate::api::Event;
use crate::event::What;
use crate::json::{self, Json};

pub struct Draft {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub metadata: Event,
    pub declared: Event,
}

/// From a Pod, or from anything with a pod template.
pub fn draft_pod(manifest: &str) -> Result<Draft, String> {
    let read = |object: Json| {
        let template =
            object.at(&["spec", "jobTemplate", "spec", "template"]).or(object.at(&["spec", "template"])).or(object);
        let (spec, mut metadata) = (template.get("spec"), metadata_of(template.get("metadata")));
        let mut declared = pod::declared(spec);
        if declared.containers.is_empty() {
            return Err("it has no containers".to_owned());
        }
        // As the API server and the Deployment controller would.
        for container in &mut declared.containers {
            container.requests = container.limits.clone().into_iter().chain(container.requests.clone()).collect();
        }
        if object.get("kind").str() == "Deployment" {
            metadata.labels.insert("pod-template-hash".into(), "new".into());
        }
        let (metadata, declared) = (What::Metadata(metadata.into()).at(None), What::Pod(declared.into()).at(None));
        check_counts(std::slice::from_ref(&declared))?;
        let [namespace, name] = ["namespace", "name"].map(|field| object.at(&["metadata", field]).string());
        Ok(Draft { namespace, name, node: spec.get("nodeName").string(), metadata, declared })
    };
    json::parse(&mut manifest.as_bytes().to_vec(), read).flatten()
}
