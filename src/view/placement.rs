//! Whether a node suits a pod, by the scheduler's rules for taints and node affinity.

use std::fmt;

use super::selector::Labels;
use crate::api::{NodeSelectorTerm, Placement, Requirement, Taint, Toleration};

impl Toleration {
    /// `Gt` and `Lt` are behind a feature gate. An API server that stored them has it on.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let numbers = || Some((taint.value.parse::<i64>().ok()?, self.value.parse::<i64>().ok()?));
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match &*self.operator {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                "Gt" => numbers().is_some_and(|(theirs, ours)| theirs > ours),
                "Lt" => numbers().is_some_and(|(theirs, ours)| theirs < ours),
                _ => false,
            }
    }
}

impl Placement {
    /// The first taint that keeps the pod off a node.
    pub fn untolerated<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        let mut repelling = taints.iter().filter(|taint| matches!(&*taint.effect, "NoSchedule" | "NoExecute"));
        repelling.find(|taint| !self.tolerations.iter().any(|toleration| toleration.tolerates(taint)))
    }

    /// Both the node selector and the required node affinity.
    pub fn selects_node(&self, name: &str, labels: &Labels) -> bool {
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self
                .node_affinity
                .as_ref()
                .is_none_or(|affinity| affinity.terms.iter().any(|term| term.matches(name, labels)))
    }
}

impl NodeSelectorTerm {
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        // The scheduler cannot parse a term with any other number of values, so it matches nothing.
        let is_well_formed =
            |it: &Requirement| matches!(&*it.operator, "Exists" | "DoesNotExist") == it.values.is_empty();
        let accepts_name = |it: &Requirement| {
            it.values.len() == 1
                && matches!(&*it.operator, "In" | "NotIn")
                && it.accepts((it.key == "metadata.name").then_some(name))
        };
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|it| is_well_formed(it) && it.matches(labels))
            && self.match_fields.iter().all(accepts_name)
    }
}

/// As `kubectl taint` takes it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { key, value, effect } = self;
        if value.is_empty() { write!(f, "{key}:{effect}") } else { write!(f, "{key}={value}:{effect}") }
    }
}
