//! Keeps open connections in step with authorities that can be replaced. `tls` reads the
//! certificates, and this module only orders handshakes against replacements.

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::rt::{Latch, Mutex, lock, sleep};

/// Certificates go by the wall clock, which may be set or run on while timers are suspended.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// How long before its certificate expires a client is asked to connect again.
const NOTICE: Duration = Duration::from_secs(10);

/// The current authorities, and the connections that have been checked against them.
pub(crate) struct TrustStore<A>(Mutex<State<A>>);

struct State<A> {
    authorities: Arc<A>,
    peers: Vec<Weak<Peer<A>>>,
}

/// Says whether these authorities vouch for one peer.
type Verify<A> = Box<dyn Fn(&Arc<A>) -> bool + Send + Sync>;

struct Peer<A> {
    verify: Verify<A>,
    lapsed: Arc<Latch>,
}

impl<A> Peer<A> {
    fn check(&self, authorities: &Arc<A>) {
        if !self.lapsed.is_set() && !(self.verify)(authorities) {
            self.lapsed.set();
        }
    }
}

impl<A: Send + Sync + 'static> TrustStore<A> {
    pub(crate) fn new(authorities: A) -> Self {
        Self(Mutex::new(State { authorities: Arc::new(authorities), peers: Vec::new() }))
    }

    pub(crate) fn current(&self) -> Arc<A> {
        Arc::clone(&lock(&self.0).authorities)
    }

    /// By the time that this returns, the trust in each peer that `authorities` do not vouch for
    /// has lapsed. Signatures are slow to check, so the lock is not held for that.
    pub(crate) fn replace(&self, authorities: A) {
        let authorities = Arc::new(authorities);
        let peers = {
            let mut state = lock(&self.0);
            state.authorities = Arc::clone(&authorities);
            state.peers.clone()
        };
        peers.iter().filter_map(Weak::upgrade).for_each(|peer| peer.check(&authorities));
    }

    /// Lets `trust` lapse once `verify` fails. The peer's handshake went by `verified_by`.
    pub(crate) fn register(
        &self,
        trust: &mut Trust,
        verified_by: &Arc<A>,
        verify: impl Fn(&Arc<A>) -> bool + Send + Sync + 'static,
    ) {
        let peer = Arc::new(Peer { verify: Box::new(verify), lapsed: Arc::clone(&trust.lapsed) });
        let current = {
            let State { authorities, peers } = &mut *lock(&self.0);
            // Sweeping only a full list keeps this cost the same however many there are.
            if peers.len() == peers.capacity() {
                peers.retain(|peer| peer.strong_count() > 0);
                peers.reserve(peers.len());
            }
            peers.push(Arc::downgrade(&peer));
            Arc::clone(authorities)
        };
        // A replacement during the handshake did not find this peer in the list.
        if !Arc::ptr_eq(&current, verified_by) {
            peer.check(&current);
        }
        trust._registration = Some(peer);
    }
}

/// One connection's trust in its peer. Once that has lapsed, the connection takes no new call.
#[derive(Clone)]
pub(crate) struct Trust {
    pub(super) lapsed: Arc<Latch>,
    time_left: Arc<dyn Fn() -> Duration + Send + Sync>,
    _registration: Option<Arc<dyn Send + Sync>>,
}

impl Trust {
    /// `time_left` tells how long the peer's certificate is still valid.
    pub(crate) fn new(time_left: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { lapsed: Arc::default(), time_left: Arc::new(time_left), _registration: None }
    }

    #[inline]
    pub(crate) fn has_lapsed(&self) -> bool {
        self.lapsed.is_set()
    }

    /// Returns once the trust has lapsed. Expiry is noticed only while this is awaited.
    pub(super) async fn until_lapsed(&self) {
        self.lapsed.unless_set(self.until_left(Duration::ZERO)).await;
        self.lapsed.set();
    }

    /// Returns shortly before the expiry, so that a peer can move to a renewed certificate with no
    /// request refused. It never returns for a peer that has connected after that notice.
    pub(super) async fn until_notice(&self) {
        if (self.time_left)() <= NOTICE {
            return pending().await;
        }
        self.until_left(NOTICE).await;
    }

    async fn until_left(&self, margin: Duration) {
        while let wait = (self.time_left)().saturating_sub(margin)
            && !wait.is_zero()
        {
            sleep(wait.min(CLOCK_CHECK)).await;
        }
    }
}
