//! The alterations to nodes.

use std::collections::HashMap;

use super::super::trial::{HOSTNAME, ZONE};
use crate::api::alteration::Action;
use crate::api::{Alteration, Taint};
use crate::error::{Error, Result};
use crate::view::selector::Selector;
use crate::view::skew::Node;

pub const COUNT_MAX: u32 = 200_000;

/// Why pods have to leave a node.
#[derive(Clone)]
pub enum Exodus {
    Lost,
    Drained,
    Tainted(Taint),
}

fn taint(key: &str, effect: &str) -> Taint {
    Taint { key: key.into(), value: String::new(), effect: effect.into() }
}

pub fn alter(nodes: &mut Vec<Node>, alteration: &Alteration, exodus: &mut HashMap<String, Exodus>) -> Result<()> {
    let Alteration { target, value, count, .. } = alteration;
    let selector = match alteration.action() {
        Action::LoseZone => format!("{ZONE}={target}").parse().ok(),
        _ => target.parse::<Selector>().ok().filter(|_| target.contains(['=', '('])),
    };
    let is_target = |node: &Node| selector.as_ref().map_or(node.name == *target, |it| it.matches(node.labels()));
    let model = nodes
        .iter()
        .find(|node| is_target(node))
        .cloned()
        .ok_or_else(|| Error::not_found(format!("no node matched {target:?} at that time")))?;
    let (taints, leaving) = match alteration.action() {
        Action::AddNodes => {
            let labels: Option<Vec<_>> =
                value.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=')).collect();
            let labels = labels.ok_or_else(|| Error::invalid(format!("{value:?} is not a list of KEY=VALUE")))?;
            for _ in 0..*count {
                let name = format!("new-node-{}", nodes.len());
                nodes.push(model.altered(&name, |own, spec| {
                    own.extend(
                        labels
                            .iter()
                            .copied()
                            .chain([(HOSTNAME, &*name)])
                            .map(|(key, value)| (key.into(), value.into())),
                    );
                    spec.unschedulable = false;
                    spec.taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/"));
                }));
            }
            return Ok(());
        }
        Action::LoseZone => (
            ["NoSchedule", "NoExecute"].map(|effect| taint("node.kubernetes.io/unreachable", effect)).into(),
            Some(Exodus::Lost),
        ),
        Action::Drain => (vec![taint("node.kubernetes.io/unschedulable", "NoSchedule")], Some(Exodus::Drained)),
        _ => {
            let parts = value
                .rsplit_once(':')
                .filter(|(_, effect)| matches!(*effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute"));
            let (pair, effect) = parts.ok_or_else(|| {
                Error::invalid(format!("{value:?} is not a taint"))
                    .advise("write KEY=VALUE:NoSchedule or KEY:NoExecute")
            })?;
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let added = Taint { value: value.into(), ..taint(key, effect) };
            (vec![added.clone()], (effect == "NoExecute").then_some(Exodus::Tainted(added)))
        }
    };
    for node in nodes.iter_mut().filter(|node| is_target(node)) {
        *node = node.altered(&node.name, |_, spec| {
            spec.unschedulable |= alteration.action() == Action::Drain;
            spec.taints.extend(taints.iter().cloned());
        });
        if let Some(leaving) = &leaving {
            exodus.entry(node.name.clone()).or_insert(leaving.clone());
        }
    }
    Ok(())
}
