//! How the process holds on to memory.

/// A recorder runs for weeks, so it gives freed memory straight back, at some cost to large queries.
/// Call it before any thread starts.
#[expect(unsafe_code)]
pub fn favour_size_over_speed() {
    // SAFETY: it sets one of the allocator's options, which no other thread is reading yet.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, 0) };
    do_without_huge_pages();
}

/// In a virtual machine, a fresh huge page often has to come from the host. That costs more than it saves
/// where memory is used again and again.
pub fn do_without_huge_pages() {
    // A kernel that refuses only leaves the process larger or slower.
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(true).ok();
}
