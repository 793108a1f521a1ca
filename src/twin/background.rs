//! Long answers that a server works on only while it has nothing more urgent to do.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Answer;

static POOL: LazyLock<ThreadPool> = LazyLock::new(|| {
    // Elsewhere the priority belongs to the whole process.
    let give_way = |_| {
        if cfg!(target_os = "linux") {
            rustix::process::nice(15).ok();
        }
    };
    ThreadPoolBuilder::new().start_handler(give_way).build().expect("threads can be started")
});

pub(super) fn in_background<T: Send + 'static>(mut answer: Answer<T>) -> Answer<T> {
    Box::new(std::iter::from_fn(move || POOL.install(|| answer.next())))
}
