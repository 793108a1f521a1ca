//! Where pods are, by zone and node, and which nodes their spread leaves out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::skew_history::DOMAINS_SHOWN_MAX;
use super::stage::{self, READY};
use crate::api::{GetMapResponse, MapNode, MapPod, MapZone, SkewGroup};
use crate::event::key::Key;
use crate::view::Life;

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const NODES_PER_ZONE: usize = 24;
const PODS_PER_NODE: usize = 40;

pub fn zone_of(node: &Life) -> String {
    ZONE_LABELS.iter().find_map(|label| node.labels().get(*label)).cloned().unwrap_or_default()
}

/// With its zone.
pub fn node(key: Key, life: &Life) -> (String, MapNode) {
    let (name, stage) = (key.name.into(), stage::of_node(life).into());
    (zone_of(life), MapNode { name, stage, taints: stage::taints(life), ..MapNode::default() })
}

/// With its node.
pub fn pod(key: Key, life: &Life) -> (String, MapPod) {
    let pod = MapPod { namespace: key.namespace.into(), name: key.name.into(), stage: stage::of_pod(life).into() };
    (life.node_name().into(), pod)
}

pub fn draw(nodes: Vec<(String, MapNode)>, pods: Vec<(String, MapPod)>, mut groups: Vec<SkewGroup>) -> GetMapResponse {
    groups.sort_by_key(|group| (!ZONE_LABELS.contains(&&*group.topology_key), Reverse((group.pending, group.pods))));
    let exclusions = groups.first().into_iter().flat_map(|group| &group.excluded);
    let exclusions: HashMap<_, _> = exclusions.flat_map(|it| it.nodes.iter().map(|node| (node, &it.reason))).collect();
    let mut by_node = HashMap::<_, Vec<_>>::default();
    pods.into_iter().for_each(|(node, pod)| by_node.entry(node).or_default().push(pod));
    let mut fill = |node: MapNode| {
        let mut pods = by_node.remove(&node.name).unwrap_or_default();
        let (pod_count, exclusion) = (pods.len() as u32, exclusions.get(&node.name).map(|it| (*it).clone()));
        pods.sort_by_key(|pod| pod.stage == READY);
        pods.truncate(PODS_PER_NODE);
        MapNode { pods, pod_count, exclusion: exclusion.unwrap_or_default(), ..node }
    };
    let (unplaced, mut zones) = (Some(fill(MapNode::default())), BTreeMap::<_, Vec<_>>::new());
    nodes.into_iter().for_each(|(zone, node)| zones.entry(zone).or_default().push(fill(node)));
    // A pod can outlast its node's object, and a dump can lack the nodes.
    let unknown: Vec<_> = by_node.into_iter().collect::<BTreeMap<_, _>>().into_iter().collect();
    for (name, mut pods) in unknown {
        let pod_count = pods.len() as u32;
        pods.truncate(PODS_PER_NODE);
        zones.entry(String::new()).or_default().push(MapNode { name, pods, pod_count, ..MapNode::default() });
    }
    let zones = zones.into_iter().map(|(name, nodes)| zone(name, nodes)).collect();
    for group in &mut groups {
        group.domains.truncate(if group.domains.len() > DOMAINS_SHOWN_MAX { 0 } else { DOMAINS_SHOWN_MAX });
        group.excluded.iter_mut().for_each(|exclusion| exclusion.nodes.clear());
    }
    GetMapResponse { moment: None, groups, zones, unplaced }
}

fn zone(name: String, mut nodes: Vec<MapNode>) -> MapZone {
    let (node_count, pod_count) = (nodes.len() as u32, nodes.iter().map(|node| node.pod_count).sum());
    let excluded = nodes.iter().all(|node| !node.exclusion.is_empty());
    if nodes.len() > NODES_PER_ZONE {
        let is_calm = |node: &MapNode| node.stage == READY && node.pods.iter().all(|pod| pod.stage == READY);
        nodes.sort_by_key(|node| (node.pod_count == 0, is_calm(node)));
        nodes.truncate(NODES_PER_ZONE);
        nodes.sort_by(|a, b| (a.pod_count == 0, &a.name).cmp(&(b.pod_count == 0, &b.name)));
    }
    MapZone { name, nodes, node_count, pod_count, excluded }
}
