//! What the messages of runtimes and network plugins mean. To add one, add a row.

use super::Cause;

pub struct Meaning {
    /// Any of these in a message gives it this meaning. The first row that fits wins, so wrappers and
    /// general failures come last.
    pub signs: &'static [&'static str],
    pub cause: Cause,
    /// Finishes "It has no sandbox: ...".
    pub says: &'static str,
    pub check: &'static str,
    /// It follows from an earlier failure, which outranks it.
    pub is_sequel: bool,
}

const fn row(signs: &'static [&'static str], cause: Cause, says: &'static str, check: &'static str) -> Meaning {
    Meaning { signs, cause, says, check, is_sequel: false }
}

use Cause::{NetworkIpExhausted as NoAddress, NetworkPlugin as Plugin, SandboxRuntime as Runtime};

pub const HOST_LOCAL_EXHAUSTED: &str = "no IP addresses available in range set: ";
pub const AWS_NO_ADDRESS: &str = "failed to assign an IP address to container";

static MEANINGS: &[Meaning] = &[
    row(
        &[HOST_LOCAL_EXHAUSTED],
        NoAddress,
        "the node's pod address range is used up",
        "Compare the node's pods with the reservations in /var/lib/cni/networks.",
    ),
    row(
        &[AWS_NO_ADDRESS],
        NoAddress,
        "the AWS CNI cannot allocate an address on this node",
        "Read the node's ipamd log. Cluster data cannot tell a full subnet from a fragmented one.",
    ),
    row(
        &[
            "unable to allocate IP via local cilium agent",
            "postIpamFailure",
            "range is full",
            "all CIDR ranges are exhausted",
        ],
        NoAddress,
        "Cilium has no address left for this node",
        "Run `cilium-dbg status --all-addresses` in the node's Cilium pod.",
    ),
    row(
        &["failed to request IPv4 addresses", "No more free affine blocks", "No available addresses"],
        NoAddress,
        "the address pool is used up",
        "Check the pool's use, as with `calicoctl ipam show`.",
    ),
    row(
        &["failed to find plugin"],
        Plugin,
        "the node's CNI configuration names a plugin that is not installed",
        "Compare /etc/cni/net.d with /opt/cni/bin on the node.",
    ),
    row(
        &["connection is unauthorized"],
        Plugin,
        "the node's CNI plugin cannot authenticate to the API server",
        "Restart the node's network agent, such as calico-node, to renew the plugin's token.",
    ),
    row(
        &["error getting ClusterInformation"],
        Plugin,
        "Calico's plugin cannot reach the API server",
        "Check calico-node on the node, and its route to the API server.",
    ),
    row(
        &["/var/lib/calico/nodename"],
        Plugin,
        "calico-node has not started on this node",
        "Check the node's calico-node pod.",
    ),
    row(&["unable to connect to Cilium"], Plugin, "the node's Cilium agent is down", "Check the node's Cilium pod."),
    row(
        &["unable to create endpoint", "Cilium API client timeout", "putEndpointIdTooManyRequests"],
        Plugin,
        "the node's Cilium agent is slow or is throttling requests",
        "Check the load and the API rate limits of the node's Cilium pod.",
    ),
    row(
        &["failed to setup network policy"],
        Plugin,
        "the AWS network policy agent failed",
        "Check the policy agent in the node's aws-node pod.",
    ),
    row(&["127.0.0.1:50051"], Plugin, "the node's ipamd is not running", "Check the node's aws-node pod."),
    row(
        &["/run/flannel/subnet.env"],
        Plugin,
        "flannel has not started on this node",
        "Check the node's kube-flannel pod.",
    ),
    row(
        &[
            "failed to configure pod interface",
            "waiting for OVS port binding",
            "waiting for OVS flows",
            "failed to get pod annotation",
        ],
        Plugin,
        "OVN has not programmed the pod's port in time",
        "Check ovnkube-node and ovn-controller on the node.",
    ),
    row(
        &["cannot find a network-attachment-definition"],
        Plugin,
        "Multus cannot find a network that the pod names",
        "Check the pod's k8s.v1.cni.cncf.io/networks annotation.",
    ),
    row(
        &[
            "NetworkPluginNotReady",
            "cni plugin not initialized",
            "no CNI configuration file",
            "cni config uninitialized",
        ],
        Plugin,
        "the node has no working CNI configuration",
        "Check /etc/cni/net.d on the node, and the agent that writes it.",
    ),
    Meaning {
        is_sequel: true,
        ..row(
            &["failed to reserve sandbox name", "error reserving pod name", "name is reserved"],
            Runtime,
            "an earlier attempt still holds the sandbox's name",
            "Read the runtime's log on the node.",
        )
    },
    row(
        &["no runtime for", "failed to find runtime handler"],
        Runtime,
        "the node's runtime has no handler for the pod's RuntimeClass",
        "Compare the RuntimeClass's handler with the runtime's configuration on the node.",
    ),
    row(
        &["failed to get sandbox image"],
        Runtime,
        "the runtime cannot pull its pause image",
        "Check the runtime's sandbox image and the node's access to that registry.",
    ),
    row(
        &["no space left on device"],
        Runtime,
        "the node has run out of disk space or of a kernel resource",
        "Check the node's disks and its cgroup count.",
    ),
    row(
        &[
            "setup network",
            "set up network",
            "pod network sandbox",
            "destroy network",
            "NetworkPlugin cni",
            "error adding container to network",
        ],
        Plugin,
        "the node's network plugin failed",
        "Read the log of the node's network agent.",
    ),
    row(
        &["deadline exceeded", "DeadlineExceeded"],
        Runtime,
        "the node's container runtime timed out",
        "Check the node's load and disks, and read the runtime's log.",
    ),
];

static UNRECOGNISED: Meaning =
    row(&[], Runtime, "the node's container runtime failed", "Read the runtime's log on the node.");
static UNRECOGNISED_NETWORK: Meaning =
    row(&[], Plugin, "the node's network plugin failed", "Read the log of the node's network agent.");

pub fn meaning(message: &str, is_about_network: bool) -> &'static Meaning {
    let fits = |row: &&Meaning| {
        row.signs.iter().any(|sign| message.contains(sign)) && (!is_about_network || row.cause != Runtime)
    };
    MEANINGS.iter().find(fits).unwrap_or(if is_about_network { &UNRECOGNISED_NETWORK } else { &UNRECOGNISED })
}

/// Whether a `FailedMount` is about a Secret or ConfigMap that the pod's author did not provide.
pub fn is_missing_volume_source(message: &str) -> bool {
    let names_source = ["secret \"", "configmap \""].iter().any(|kind| message.contains(kind));
    names_source && message.contains("\" not found") || message.contains("references non-existent")
}

/// The scheduler's filters, from the last to run to the first, with a sign of each in its message.
const FILTERS: [(&str, Cause); 12] = [
    ("anti-affinity", Cause::UnschedulableAffinity),
    ("pod affinity", Cause::UnschedulableAffinity),
    ("topology spread", Cause::UnschedulableSpread),
    ("olume", Cause::UnschedulableVolumes),
    ("available disk", Cause::UnschedulableVolumes),
    ("Insufficient", Cause::UnschedulableResources),
    ("Too many pods", Cause::UnschedulableResources),
    ("free ports", Cause::UnschedulablePorts),
    ("node affinity", Cause::UnschedulableAffinity),
    ("taint", Cause::UnschedulableTaints),
    ("were unschedulable", Cause::UnschedulableTaints),
    ("no nodes available", Cause::UnschedulableResources),
];

/// What a FailedScheduling message says of the nodes, without its remarks on preemption.
pub fn without_preemption(message: &str) -> &str {
    [" no new claims", " preemption:"]
        .iter()
        .fold(message, |text, start| text.split(start).next().unwrap_or(text))
        .trim_end_matches('.')
}

/// The filter that stopped the nodes that got furthest.
pub fn scheduling_cause(message: &str) -> Cause {
    let found = FILTERS.iter().find(|(sign, _)| without_preemption(message).contains(sign));
    found.map_or(Cause::Unknown, |(_, cause)| *cause)
}
