//! How the process holds on to memory.

/// A recorder runs for weeks, so it gives freed memory straight back, at some cost to large queries.
/// Call it before any thread starts.
#[expect(unsafe_code)]
pub fn favour_size_over_speed() {
    // SAFETY: it sets one of the allocator's options, which no other thread is reading yet.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, 0) };
    do_without_huge_pages();
}

/// One thread reads the file, and cannot feed more cores than these. Each further one would only take memory.
pub fn prepare_for_import() {
    const CORES_MAX: usize = 8;
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(CORES_MAX));
    rayon::ThreadPoolBuilder::new().num_threads(cores).build_global().ok();
    // In a virtual machine, a fresh huge page often has to come from the host, which costs more than it saves.
    do_without_huge_pages();
}

fn do_without_huge_pages() {
    // A kernel that refuses only leaves the process larger or slower.
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(true).ok();
}
