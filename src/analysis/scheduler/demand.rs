//! What a pod takes of a node: resources and ports.

use std::collections::BTreeMap;

use super::quantity::amount;
use crate::api::{ContainerKind, HostPort, PodDeclared};

type Amounts = BTreeMap<String, i64>;

#[derive(Clone, Default)]
pub struct Demand {
    /// Each resource's number in the scheduler's list, and a non-zero amount.
    pub resources: Vec<(usize, i64)>,
    pub ports: Vec<HostPort>,
}

#[derive(Clone, Default)]
pub struct Host {
    /// By resource number. `pods` is number 0.
    pub free: Vec<i64>,
    pub ports: Vec<HostPort>,
}

/// Numbers the names of resources.
pub struct Resources(pub Vec<String>);

impl Resources {
    pub fn new() -> Self {
        Self(["pods", "cpu", "memory", "ephemeral-storage"].map(String::from).into())
    }

    pub fn number(&mut self, name: &str) -> usize {
        self.0.iter().position(|known| known == name).unwrap_or_else(|| {
            self.0.push(name.into());
            self.0.len() - 1
        })
    }

    pub fn demand(&mut self, pod: &PodDeclared) -> Demand {
        let resources = requests(pod)
            .into_iter()
            .filter(|(_, amount)| *amount > 0)
            .map(|(name, amount)| (self.number(&name), amount));
        let lasting = pod.containers.iter().filter(|container| container.kind() != ContainerKind::Init);
        Demand {
            resources: [(0, 1)].into_iter().chain(resources).collect(),
            ports: lasting.flat_map(|it| it.host_ports.clone()).collect(),
        }
    }
}

/// The larger of what runs for good and of the peak during init, plus the overhead.
fn requests(pod: &PodDeclared) -> Amounts {
    let (mut sidecars, mut regular, mut peak) = (Amounts::new(), Amounts::new(), Amounts::new());
    for container in &pod.containers {
        for name in container
            .requests
            .keys()
            .chain(container.allocated.keys().filter(|it| !container.requests.contains_key(*it)))
        {
            let wanted = [&container.requests, &container.allocated]
                .iter()
                .filter_map(|it| it.get(name))
                .map(|it| amount(name, it))
                .max()
                .unwrap_or_default();
            let before = sidecars.get(name).copied().unwrap_or_default();
            let total = match container.kind() {
                ContainerKind::Init => &mut peak,
                ContainerKind::Sidecar => &mut sidecars,
                _ => &mut regular,
            };
            let total = total.entry(name.clone()).or_default();
            *total = if container.kind() == ContainerKind::Init {
                before.saturating_add(wanted).max(*total)
            } else {
                total.saturating_add(wanted)
            };
        }
    }
    let mut combine = |name: &str, with: &dyn Fn(i64) -> i64| {
        let total = regular.entry(name.into()).or_default();
        *total = with(*total);
    };
    sidecars.iter().for_each(|(name, it)| combine(name, &|total| total.saturating_add(*it)));
    peak.iter().for_each(|(name, it)| combine(name, &|total| total.max(*it)));
    if let Some(placement) = &pod.placement {
        placement.requests.iter().for_each(|(name, it)| combine(name, &|_| amount(name, it)));
        placement.overhead.iter().for_each(|(name, it)| combine(name, &|total| total.saturating_add(amount(name, it))));
    }
    regular
}

impl Host {
    pub fn free(&self, resource: usize) -> i64 {
        self.free.get(resource).copied().unwrap_or_default()
    }

    /// `by` is 1 for a pod that comes, and -1 for one that goes.
    pub fn add(&mut self, demand: &Demand, by: i64) {
        for &(resource, amount) in &demand.resources {
            self.free.resize(self.free.len().max(resource + 1), 0);
            self.free[resource] = self.free[resource].saturating_sub(by * amount);
        }
        for port in &demand.ports {
            match self.ports.iter().position(|taken| taken == port).filter(|_| by < 0) {
                Some(at) => drop(self.ports.swap_remove(at)),
                None => self.ports.push(port.clone()),
            }
        }
    }

    pub fn shortfalls<'a>(&'a self, demand: &'a Demand) -> impl Iterator<Item = (usize, i64)> + 'a {
        demand.resources.iter().copied().filter(|&(resource, amount)| amount > self.free(resource))
    }

    pub fn taken_port<'a>(&self, demand: &'a Demand) -> Option<&'a HostPort> {
        let protocol = |port: &HostPort| if port.protocol == "TCP" { String::new() } else { port.protocol.clone() };
        let is_wildcard = |port: &HostPort| matches!(&*port.address, "" | "0.0.0.0");
        let clashes = |a: &HostPort, b: &HostPort| {
            a.port == b.port
                && protocol(a) == protocol(b)
                && (a.address == b.address || is_wildcard(a) || is_wildcard(b))
        };
        demand.ports.iter().find(|wanted| self.ports.iter().any(|taken| clashes(wanted, taken)))
    }
}
