//! Long answers that a server works on only while it has nothing more urgent to do.

use rayon::ThreadPoolBuilder;

use crate::error::Result;
use crate::twin::Answer;

/// The threads end with the answer. Idle ones would hold on to the memory that it freed.
pub(super) fn in_background<T: Send + 'static>(mut answer: Answer<T>) -> Result<Answer<T>> {
    let give_way = |_| {
        // Elsewhere the priority belongs to the whole process.
        if cfg!(target_os = "linux") {
            rustix::process::nice(15).ok();
        }
    };
    let pool = ThreadPoolBuilder::new().start_handler(give_way).build().map_err(std::io::Error::other)?;
    Ok(Box::new(std::iter::from_fn(move || pool.install(|| answer.next()))))
}
