//! Parses each connection's certificate once, when a call first asks for its names.
//!
//! tonic's server has no place for a connection's own state, and on ours another extension would
//! cost every call an allocation. But under both, a connection's requests share one `Arc` of
//! certificates, so its address names the connection.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, Weak};

use rustc_hash::FxHashMap;
use rustls::pki_types::CertificateDer;

use super::identity::PeerIdentity;
use crate::rt::{Mutex, OnceLock, lock};

pub(super) type Certificates = Arc<Vec<CertificateDer<'static>>>;

type Parsed = Option<PeerIdentity>;

/// Locked only by a connection's first call on each thread, and not while that parses.
static SHARED: LazyLock<Mutex<ByConnection<Arc<OnceLock<Parsed>>>>> = LazyLock::new(Mutex::default);

thread_local!(static LOCAL: RefCell<ByConnection<Parsed>> = RefCell::default());

pub(super) fn identity(certificates: &Certificates) -> Parsed {
    LOCAL.with_borrow_mut(|local| {
        local.get_or_insert_with(certificates, || {
            let shared = lock(&SHARED).get_or_insert_with(certificates, Arc::default);
            shared.get_or_init(|| parse(certificates)).clone()
        })
    })
}

fn parse(certificates: &Certificates) -> Parsed {
    PeerIdentity::from_der(certificates.first()?)
        .inspect_err(|error| tracing::debug!(%error, "cannot read a client's certificate"))
        .ok()
}

/// A value for each open connection.
#[derive(Default)]
struct ByConnection<T> {
    /// Each `Weak` keeps its address from going to another connection while the entry lasts.
    entries: FxHashMap<usize, (Weak<Vec<CertificateDer<'static>>>, T)>,
    /// The length at which closed connections are next removed: twice what the last sweep left.
    sweep_at: usize,
}

impl<T: Clone> ByConnection<T> {
    fn get_or_insert_with(&mut self, certificates: &Certificates, make: impl FnOnce() -> T) -> T {
        let address = Arc::as_ptr(certificates).addr();
        if let Some((_, value)) = self.entries.get(&address) {
            return value.clone();
        }
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|_, (connection, _)| connection.strong_count() > 0);
            self.sweep_at = 2 * self.entries.len();
            self.entries.shrink_to(self.sweep_at);
        }
        let value = make();
        self.entries.insert(address, (Arc::downgrade(certificates), value.clone()));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_connection_is_forgotten_and_never_answers_for_a_new_one() {
        let (mut table, open) = (ByConnection::default(), Certificates::default());
        assert_eq!(table.get_or_insert_with(&open, || 0), 0);
        for number in 1..1000 {
            assert_eq!(table.get_or_insert_with(&Certificates::default(), || number), number);
            assert!(table.entries.len() <= 2);
        }
        assert_eq!(table.get_or_insert_with(&open, || unreachable!()), 0);
    }
}
