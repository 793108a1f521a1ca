//! A node's trouble, and why it went away.

use super::messages::meaning;
use super::{Cause, FAULT, FOREVER, Trouble};
use crate::analysis::words::clipped;
use crate::event::{NetworkState, What};
use crate::time::Time;
use crate::view::{Life, Slot};

/// A new node is not ready until its network agent has started.
const JOINING_SECONDS: i64 = 60;

/// The taints and Event reasons with which others announce a node's end, and what they mean.
const DEPARTURES: [(&[&str], &str); 4] = [
    (
        &[
            "SpotInterrupt",
            "PreemptScheduled",
            "aws-node-termination-handler/spot-itn",
            "cloud.google.com/impending-node-termination",
        ],
        "was reclaimed by the cloud provider as a spot instance",
    ),
    (&["Underutilized", "Empty", "onsolidat"], "was consolidated away by Karpenter"),
    (&["karpenter.sh/disrupt", "DisruptionTerminating"], "was disrupted by Karpenter"),
    (&["ToBeDeletedByClusterAutoscaler", "ScaleDown:"], "was scaled down by the cluster autoscaler"),
];

pub fn diagnose_node(node: &Life) -> Option<Trouble> {
    let ready = node.condition("Ready").filter(|ready| ready.status() != "True");
    let network = node
        .get(Slot::Network)
        .filter(|it| matches!(&it.fact.fact, Some(What::Network(it)) if it.state() == NetworkState::NodeNotReady));
    let check = "Check the machine, its kubelet and its route to the API server.";
    let trouble = match (node.lease_stopped(), ready, network) {
        (Some(stopped), ..) => {
            Trouble::new(Cause::NodeNotReady, FAULT, "has gone silent", check).since(stopped.fact.at).citing([stopped])
        }
        // Its lastHeartbeatTime is no better: a healthy kubelet updates that only every five minutes.
        (_, Some(ready), _) if ready.status() == "Unknown" => {
            Trouble::new(Cause::NodeNotReady, 0, "has gone silent, up to a minute before that was noticed", check)
                .since(ready.fact.at)
        }
        (.., Some(network)) => {
            let meaning = meaning(&network.fact.message, true);
            Trouble::new(Cause::NetworkPlugin, FAULT, format!("is not ready: {}", meaning.says), meaning.check)
                .since(network.fact.at)
        }
        (_, Some(ready), _) => {
            let says = format!("reports that it is not ready: {}", clipped(&ready.fact.message, 200));
            Trouble::new(Cause::NodeNotReady, FAULT, says, "Read the kubelet's log on the node.").since(ready.fact.at)
        }
        _ => return None,
    };
    let is_joining =
        trouble.since.zip(node.created).is_some_and(|(since, created)| since.seconds - created < JOINING_SECONDS);
    let is_leaving = node.is_terminating()
        || node.node().is_some_and(|it| it.unschedulable)
        || announcement(node).is_some_and(|it| it.patience > 0);
    let patience = if is_leaving || is_joining && trouble.cause == Cause::NetworkPlugin {
        2 * super::WAIT
    } else {
        trouble.patience
    };
    Some(Trouble { patience, ..trouble }.citing(ready.or(network)).outside())
}

fn announcement(node: &Life) -> Option<Trouble> {
    let taints =
        node.node().into_iter().flat_map(|it| &it.taints).map(|taint| (taint.key.clone(), node.get(Slot::Declared)));
    let events = node
        .complaints()
        .all()
        .map(|it| &it.last)
        .filter(|it| !it.fact.reason.ends_with("Blocked") && it.fact.reason != "Unconsolidatable");
    let signs: Vec<_> =
        taints.chain(events.map(|it| (format!("{}: {}", it.fact.reason, it.fact.message), Some(it)))).collect();
    DEPARTURES.iter().enumerate().find_map(|(number, (marks, says))| {
        let (_, cited) = signs.iter().find(|(text, _)| marks.iter().any(|mark| text.contains(mark)))?;
        let trouble = Trouble::new(
            Cause::NodeRemoved,
            if number == 0 { 0 } else { FOREVER },
            *says,
            "Check that its pods found new nodes.",
        );
        Some(trouble.since(cited.and_then(|cited| cited.fact.at)).citing(*cited))
    })
}

/// From its last state before it was removed.
pub fn departure(node: &Life, removed: Time) -> Trouble {
    let trouble = announcement(node).unwrap_or_else(|| match diagnose_node(node) {
        _ if node.node().is_some_and(|it| it.unschedulable) => Trouble::new(
            Cause::NodeRemoved,
            FOREVER,
            "was cordoned and then removed, as in a drain",
            "Check that its pods found new nodes.",
        )
        .citing(node.get(Slot::Declared)),
        Some(silence) => Trouble {
            cause: Cause::NodeRemoved,
            says: format!("{}, and was then removed", silence.says.replacen("has gone", "went", 1)),
            ..silence
        },
        None => Trouble::new(
            Cause::NodeRemoved,
            0,
            "was removed while ready, and nothing announced it",
            "Check the cloud provider's log for the machine.",
        )
        .outside(),
    });
    Trouble { since: trouble.since.or(Some(removed)), ..trouble }
}
