//! The kinds that can be asked for: Kubernetes' own, and any others that existed at the moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::query::{Query, Route, Target};
use crate::api::GetObjectsRequest;
use crate::error::{Error, Result};
use crate::event::kinds;
use crate::time::Time;
use crate::twin::Reading;

/// What `kubectl get all` lists.
const IN_ALL: [&str; 9] = [
    "Pod",
    "Service",
    "ReplicationController",
    "DaemonSet",
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "CronJob",
    "Job",
];

#[derive(Clone)]
pub struct Resource {
    /// As the record names it, which for an extension's kind includes its group.
    pub kind: String,
    pub api_version: String,
    namespaced: bool,
}

impl Resource {
    pub fn bare_kind(&self) -> &str {
        self.kind.split('.').next().unwrap_or_default()
    }

    fn listing(&self) -> Value {
        let short_name = kinds::lookup(&self.kind).map(|known| known.short_name).filter(|name| !name.is_empty());
        json!({"name": kinds::plural(&self.kind), "singularName": self.bare_kind().to_lowercase(), "kind": self.bare_kind(),
            "namespaced": self.namespaced, "verbs": ["get", "list", "watch"], "shortNames": short_name.as_slice(),
            "categories": IN_ALL.contains(&&*self.kind).then_some("all").as_slice()})
    }
}

fn first_object(reading: &Arc<Reading>, kind: &str, at: Time) -> Result<Value> {
    let request = GetObjectsRequest { kind: kind.into(), at: Some(at.into()), ..GetObjectsRequest::default() };
    let first = reading.objects(request)?.1.find_map(|page| page.map(|page| page.items.into_iter().next()).transpose());
    Ok(first.transpose()?.and_then(|object| object.json.parse().ok()).unwrap_or_default())
}

fn resources(reading: &Arc<Reading>, at: Time, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Resource>> {
    let known = kinds::KNOWN.iter().filter(|known| is_wanted(known.kind));
    let known = known.map(|it| Resource {
        kind: it.kind.into(),
        api_version: it.api_version.into(),
        namespaced: it.namespaced,
    });
    let mut all: Vec<_> = known.collect();
    for kind in reading.stored_kinds().filter(|kind| kinds::lookup(kind).is_none() && is_wanted(kind)) {
        let sample = first_object(reading, kind, at)?;
        let namespaced = sample["metadata"]["namespace"].is_string();
        all.extend(sample["apiVersion"].as_str().map(|it| Resource {
            kind: kind.into(),
            api_version: it.into(),
            namespaced,
        }));
    }
    Ok(all)
}

pub fn find(reading: &Arc<Reading>, at: Time, target: &Target) -> Result<Resource> {
    let mut named = resources(reading, at, |kind| kinds::plural(kind) == target.resource)?.into_iter();
    let missing = || Error::not_found(format!("the record has no {} in {}", target.resource, target.api_version));
    named.find(|it| it.api_version == target.api_version).ok_or_else(missing)
}

pub fn describe(reading: &Arc<Reading>, query: &Query) -> Result<Value> {
    let at = Time::from_nanos(reading.resolve(Some(query.past.at.into()))?);
    Ok(match &query.route {
        Route::CoreVersions => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        Route::Groups => groups(&resources(reading, at, |_| true)?),
        Route::Resources(version) => {
            let all = resources(reading, at, |_| true)?;
            let listed: Vec<_> = all.iter().filter(|it| it.api_version == *version).map(Resource::listing).collect();
            if listed.is_empty() {
                return Err(Error::not_found(format!("the record has nothing in {version}")));
            }
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": listed})
        }
        // The API server's own version is not on record. A kubelet's is at most three minor versions behind.
        Route::Version | Route::Objects(_) => {
            let node = first_object(reading, kinds::NODE, at)?;
            let version = node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or("v0.0.0");
            let mut numbers = version.trim_start_matches('v').split('.');
            json!({"major": numbers.next(), "minor": numbers.next(), "gitVersion": version, "gitCommit": "",
                "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "", "platform": ""})
        }
    })
}

fn groups(resources: &[Resource]) -> Value {
    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for (group, version) in resources.iter().filter_map(|it| it.api_version.split_once('/')) {
        versions.entry(group).or_default().insert(version);
    }
    let group = |(name, versions): (&str, BTreeSet<&str>)| {
        let listed = versions.iter().map(|it| json!({"groupVersion": format!("{name}/{it}"), "version": it}));
        let listed: Vec<_> = listed.collect();
        json!({"name": name, "preferredVersion": listed.first(), "versions": listed})
    };
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": versions.into_iter().map(group).collect::<Vec<_>>()})
}
