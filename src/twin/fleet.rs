//! The clusters that one server or one command answers for.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::{Answer, Page, Twin};
use crate::analysis::incidents::worst_first;
use crate::api::{ClusterStatus, Gap, GetIncidentsRequest, Incident, Moment, Point, StatusResponse, point};
use crate::error::{Error, ErrorKind, Result};

pub struct Fleet {
    /// The store that is written here, or the files that were read. It is also the first member.
    own: Option<Arc<Twin>>,
    members: Vec<Arc<Member>>,
}

pub struct Member {
    pub name: String,
    /// Of a store or an archive that others write.
    pub location: Option<PathBuf>,
    /// Absent until it could be opened; and why it could not be read last time.
    state: Mutex<(Option<Arc<Twin>>, Option<Error>)>,
}

impl Member {
    pub fn twin(&self) -> Result<Arc<Twin>> {
        let (twin, problem) = self.state.lock().clone();
        twin.ok_or_else(|| problem.expect("a member is opened as it is made"))
    }

    pub fn refresh(&self) -> Result<()> {
        let (Some(location), known) = (&self.location, self.state.lock().0.clone()) else { return Ok(()) };
        let fresh = match known.clone().map(|twin| twin.refresh().map(|()| twin)) {
            Some(Ok(twin)) => Ok(twin),
            Some(Err(error)) if error.kind == ErrorKind::Unavailable => Err(error.about(location.display())),
            _ => Twin::read_from(location).map(Arc::new),
        };
        *self.state.lock() = (fresh.clone().ok().or(known), fresh.clone().err());
        fresh.map(drop)
    }
}

impl Fleet {
    /// The name of a store that was given none.
    pub const UNNAMED: &str = "default";

    /// A member that cannot be read answers with the reason until it is refreshed. It fails if none ever could be.
    pub fn new(own: Option<(String, Arc<Twin>)>, others: Vec<(String, PathBuf)>) -> Result<Self> {
        let first = own.clone().map(|(name, twin)| Member { name, location: None, state: (Some(twin), None).into() });
        let member = |(name, location)| Member { name, location: Some(location), state: Mutex::default() };
        let others: Vec<_> = others.into_iter().map(member).collect();
        let lasting = |member: &Member| member.refresh().err().filter(|error| error.kind != ErrorKind::Unavailable);
        let failures: Vec<_> = others.par_iter().filter_map(lasting).collect();
        if let Some(error) = failures.first().filter(|_| own.is_none() && failures.len() == others.len()) {
            return Err(error.clone());
        }
        let members: Vec<_> = first.into_iter().chain(others).map(Arc::new).collect();
        match members.iter().enumerate().find(|(at, it)| members[..*at].iter().any(|other| other.name == it.name)) {
            Some((_, twice)) => Err(Error::invalid(format!("two clusters are named {}", twice.name))),
            None => Ok(Self { own: own.map(|(_, twin)| twin), members }),
        }
    }

    pub fn own(&self) -> Option<&Arc<Twin>> {
        self.own.as_ref()
    }

    pub fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    /// Takes names with commas between them, `*` for all, or nothing for the own store if there is one.
    fn pick(&self, names: &str) -> Result<Vec<Arc<Member>>> {
        let wanted: Vec<_> = names.split(',').map(str::trim).collect();
        match wanted.iter().find(|name| self.members.iter().all(|it| it.name != **name)) {
            _ if names.is_empty() && self.own.is_some() => Ok(self.members[..1].to_vec()),
            _ if matches!(names, "" | "*") => Ok(self.members.clone()),
            Some(name) => Err(Error::not_found(format!("there is no cluster {name:.63}")).hint(self.choices())),
            None => Ok(self.members.iter().filter(|it| wanted.contains(&&*it.name)).cloned().collect()),
        }
    }

    pub fn one(&self, names: &str) -> Result<Arc<Twin>> {
        match &self.pick(names)?[..] {
            [only] => only.twin(),
            _ => Err(Error::invalid("this question is about one cluster").hint(self.choices())),
        }
    }

    fn choices(&self) -> String {
        format!("give --cluster one of {}", Vec::from_iter(self.members.iter().map(|it| &*it.name)).join(", "))
    }

    pub fn status(&self, names: &str) -> Result<StatusResponse> {
        let picked = self.pick(names)?;
        let describe = |member: &Arc<Member>| {
            let (twin, problem) = member.state.lock().clone();
            let (from, to, kinds) = twin.map(|twin| twin.reading().extent()).unwrap_or_default();
            ClusterStatus {
                name: member.name.clone(),
                picked: picked.iter().any(|it| it.name == member.name),
                problem: problem.map(|error| error.message).unwrap_or_default(),
                from,
                to,
                records: kinds.values().sum(),
            }
        };
        let clusters: Vec<_> = self.members.iter().map(describe).collect();
        if let [only] = &picked[..] {
            let twin = only.twin()?;
            return Ok(StatusResponse { archived: twin.shipment(), clusters, ..twin.reading().status() });
        }
        let ends = || clusters.iter().filter(|it| it.picked).flat_map(|it| [it.from, it.to]).flatten();
        Ok(StatusResponse { from: ends().min(), to: ends().max(), clusters: clusters.clone(), ..Default::default() })
    }

    /// Of several clusters, one that cannot answer is a gap in the answer of the others.
    pub fn incidents(&self, names: &str, request: GetIncidentsRequest) -> Result<Answer<Incident>> {
        let picked = self.pick(names)?;
        let points = [request.from, request.to].map(|it| it.and_then(|it| it.point));
        if let [only] = &picked[..] {
            return only.twin()?.reading().incidents(request);
        } else if points.iter().any(|it| matches!(it, Some(point::Point::Seq(_)))) {
            return Err(Error::invalid("each cluster numbers its own records").advise("give a time"));
        }
        let whole = self.status(names)?;
        let span = (request.from.and_then(Point::time).or(whole.from), request.to.and_then(Point::time).or(whole.to));
        let (count, ask) = (picked.len(), move |member: &Member| member.twin()?.reading().incidents(request.clone()));
        let mut pages = picked.into_iter().flat_map(move |member| {
            let (answer, mut has_failed) = (ask(&member).unwrap_or_else(|it| Box::new([Err(it)].into_iter())), false);
            let until_failure = answer.take_while(move |page| !std::mem::replace(&mut has_failed, page.is_err()));
            until_failure.map(move |page| (member.name.clone(), page))
        });
        let (mut whole, mut failures) = (Some(Page { moment: Moment::default(), items: Vec::new() }), Vec::new());
        Ok(Box::new(std::iter::from_fn(move || {
            let Some((cluster, page)) = pages.next() else {
                let mut whole = whole.take()?;
                worst_first(&mut whole.items);
                return Some(if failures.len() < count { Ok(whole) } else { Err(failures.swap_remove(0)) });
            };
            let Page { moment, items } = page.unwrap_or_else(|error| {
                let gap = Gap { from: span.0, to: span.1, reason: error.message.clone(), ..Gap::default() };
                failures.push(error.about(&cluster));
                Page { moment: Moment { gaps: vec![gap], ..Moment::default() }, items: Vec::new() }
            });
            let whole = whole.as_mut()?;
            whole.items.extend(items.into_iter().map(|it| Incident {
                cluster: cluster.clone(),
                as_of: moment.time,
                ..it
            }));
            whole.moment.time = whole.moment.time.max(moment.time);
            for gap in moment.gaps.into_iter().map(|gap| Gap { reason: format!("{cluster}: {}", gap.reason), ..gap }) {
                whole.moment.gaps.extend((!whole.moment.gaps.contains(&gap)).then_some(gap));
            }
            Some(Ok(Page { moment: Moment { gaps: Vec::new(), ..whole.moment }, items: Vec::new() }))
        })))
    }
}
