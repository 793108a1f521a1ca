//! Long work that a server does at a low priority, so that queries and appends pass it.

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::Result;
use crate::twin::Answer;

const ANSWER_NICENESS: i32 = 15;
/// Writers wait for upkeep that falls far behind, so it keeps a share of a busy core.
const UPKEEP_NICENESS: i32 = 5;

pub(super) fn in_background<T: Send + 'static>(mut answer: Answer<T>) -> Result<Answer<T>> {
    let pool = pool(ANSWER_NICENESS)?;
    Ok(Box::new(std::iter::from_fn(move || pool.install(|| answer.next()))))
}

pub(super) fn as_upkeep(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    pool(UPKEEP_NICENESS)?.install(work)
}

/// The threads end with the work. Idle ones would hold on to the memory that it freed.
fn pool(niceness: i32) -> Result<ThreadPool> {
    let give_way = move |_| {
        // Elsewhere the priority belongs to the whole process.
        if cfg!(target_os = "linux") {
            rustix::process::nice(niceness).ok();
        }
    };
    Ok(ThreadPoolBuilder::new().start_handler(give_way).build().map_err(std::io::Error::other)?)
}
