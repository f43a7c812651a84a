//! Notices panics on this thread, even those that the engine or tokio catches.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    /// The panics so far, while this thread is being watched.
    static PANICS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Runs `work`, and returns its first panic if it had any. None is printed, since a search may
/// meet thousands. Other threads' panics go to the hook that they had.
pub(super) fn watch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let note = |panics: &RefCell<Option<Vec<String>>>| {
                panics.borrow_mut().as_mut().map(|panics| panics.push(info.to_string()))
            };
            if PANICS.try_with(note).ok().flatten().is_none() {
                previous(info);
            }
        }));
    });

    PANICS.set(Some(Vec::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    match (PANICS.take().into_iter().flatten().next(), result) {
        (Some(panic), _) => Err(panic),
        (None, result) => result.map_err(|_| "panicked".to_owned()),
    }
}

/// Whether the work that is being watched has panicked.
pub(super) fn any() -> bool {
    PANICS.with_borrow(|panics| panics.as_ref().is_some_and(|panics| !panics.is_empty()))
}
