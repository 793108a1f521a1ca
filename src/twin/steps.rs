//! The states that subjects went through, for the analyses that follow them over time.

use std::sync::Arc;

use bytes::Bytes;
use kubetwin_storage::KeyRange;

use super::cursor::Cursor;
use super::{Answer, Page, Reading};
use crate::api::Moment;
use crate::error::Result;
use crate::event::kinds;
use crate::view::{Cluster, Heard, Step, Tracked};

/// Steps through a span a window at a time, starting with the state when it began.
pub(super) struct Walk {
    reading: Arc<Reading>,
    ranges: Vec<KeyRange>,
    span: (i64, i64),
    cursor: Option<Cursor>,
    ahead: Option<Vec<Step>>,
    windows: std::vec::IntoIter<(i64, i64)>,
}

impl Walk {
    pub fn new(reading: &Arc<Reading>, ranges: Vec<KeyRange>, span: (i64, i64)) -> Self {
        Self {
            reading: reading.clone(),
            windows: reading.windows_of(&ranges, span).into_iter(),
            ranges,
            span,
            cursor: None,
            ahead: None,
        }
    }

    /// Visits the steps at hand while it reads the next. Returns false once the span is over.
    fn advance(&mut self, visit: impl FnOnce(Vec<Step>) + Send) -> Result<bool> {
        let steps = match self.ahead.take() {
            Some(steps) => steps,
            None if self.cursor.is_some() => return Ok(false),
            None => {
                let cursor = self.cursor.insert(Cursor::at(&self.reading.snapshot, &self.ranges, self.span.0 - 1)?);
                cursor.cluster.as_steps(self.span.0)
            }
        };
        self.ahead = rayon::join(|| visit(steps), || self.read_window()).1?;
        Ok(true)
    }

    fn read_window(&mut self) -> Result<Option<Vec<Step>>> {
        let Some((window, cursor)) = self.windows.next().zip(self.cursor.as_mut()) else { return Ok(None) };
        let step = |heard: Heard| match heard {
            Heard::Applied(record, state) if record.encoded_facts().next().is_some() => {
                let after = Tracked { state: state.clone(), applied_until: record.time }.into();
                Some(Step {
                    key: Bytes::copy_from_slice(&record.entry.key),
                    seq: record.entry.seq,
                    time: record.time,
                    after,
                })
            }
            _ => None,
        };
        let mut steps = cursor.advance(&self.reading.snapshot, &self.ranges, window, step)?;
        // Within an instant, as in a list, a pod's node and owner are known before it.
        steps.sort_by_cached_key(|step| (step.time, step.key().kind == kinds::POD));
        Ok(Some(steps))
    }

    /// A page for each window, of what `gather` makes of its steps. The state at the start is left out.
    pub fn pages<T: 'static>(
        mut self,
        namespace: &str,
        gather: impl Fn(Vec<Step>) -> Result<Vec<T>> + Send + 'static,
    ) -> Result<Answer<T>> {
        let namespace = namespace.to_owned();
        self.advance(drop)?;
        Ok(Box::new(std::iter::from_fn(move || {
            let mut steps = Vec::new();
            let advanced = self.advance(|taken| steps = taken).map(|goes_on| goes_on.then_some(steps));
            let items = advanced.transpose()?.and_then(&gather);
            Some(items.map(|items| Page { moment: self.moment(&namespace), items }))
        })))
    }

    /// For a few subjects.
    pub fn run(&mut self, mut visit: impl FnMut(&Step) + Send) -> Result<()> {
        while self.advance(|steps| steps.iter().for_each(&mut visit))? {}
        Ok(())
    }

    pub fn moment(&self, namespace: &str) -> Moment {
        let losses = self.cursor.as_ref().map(|cursor| cursor.losses.clone()).unwrap_or_default();
        self.reading.span_moment(self.span, (kinds::POD, namespace), &losses)
    }

    /// For many subjects: an answer that is empty until the end, so that it can be cancelled on the way.
    pub fn answer<S: Send + 'static, T: 'static>(
        mut self,
        namespace: &str,
        state: S,
        visit: impl Fn(&mut S, &[Step]) + Send + Sync + 'static,
        finish: impl FnOnce(S, &Cluster) -> Result<Vec<T>> + Send + 'static,
    ) -> Answer<T> {
        let (mut open, namespace) = (Some((state, finish)), namespace.to_owned());
        Box::new(std::iter::from_fn(move || {
            let (mut state, finish) = open.take()?;
            let items = match self.advance(|steps| visit(&mut state, &steps)) {
                Ok(true) => {
                    open = Some((state, finish));
                    Ok(Vec::new())
                }
                Ok(false) => finish(state, &self.cursor.as_ref()?.cluster),
                Err(error) => Err(error),
            };
            Some(items.map(|items| Page { moment: self.moment(&namespace), items }))
        }))
    }
}
