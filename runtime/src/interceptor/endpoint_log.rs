//! How an interceptor learns where a client's attempts went.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::rt::{Mutex, lock};

/// The addresses that a call's attempts have been sent to, from
/// [`Call::endpoints`](crate::Call::endpoints). It fills in while the call runs, and stays empty on
/// a server and under a [`ClientLayer`](crate::ClientLayer).
///
/// ```
/// # use retune::{Call, Next, Outcome};
/// async fn blame(mut call: Call, next: Next<'_>) -> Outcome {
///     let endpoints = call.endpoints();
///     next.run(call).await.inspect_err(|status| println!("{:?}: {status}", endpoints.last()))
/// }
/// ```
#[derive(Clone, Default)]
pub struct EndpointLog(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    by_attempt: BTreeMap<u32, String>,
    winner: Option<u32>,
    /// The log of the next interceptor outwards that has one.
    outer: Option<EndpointLog>,
}

impl EndpointLog {
    /// The address of the attempt whose response is the call's, or else of the latest.
    pub fn last(&self) -> Option<String> {
        let Entries { by_attempt, winner, .. } = &*lock(&self.0);
        let of_winner = winner.and_then(|winner| by_attempt.get(&winner));
        of_winner.or_else(|| by_attempt.values().next_back()).cloned()
    }

    /// The address of each attempt that found a connection, in order.
    pub fn all(&self) -> Vec<String> {
        lock(&self.0).by_attempt.values().cloned().collect()
    }

    /// Becomes the call's `innermost` log, which passes what it hears on to the others.
    pub(crate) fn join(self, innermost: &mut Option<Self>) {
        lock(&self.0).outer = innermost.take();
        *innermost = Some(self);
    }

    pub(crate) fn note(&self, attempt: u32, address: &str) {
        self.edit_all(&|it| address.clone_into(it.by_attempt.entry(attempt).or_default()));
    }

    pub(crate) fn note_winner(&self, attempt: u32) {
        self.edit_all(&|it| it.winner = Some(attempt));
    }

    fn edit_all(&self, edit: &dyn Fn(&mut Entries)) {
        let mut entries = lock(&self.0);
        edit(&mut entries);
        entries.outer.iter().for_each(|outer| outer.edit_all(edit));
    }
}

impl fmt::Debug for EndpointLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.all()).finish()
    }
}
