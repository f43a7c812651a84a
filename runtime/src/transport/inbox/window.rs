//! The size of a connection's stream windows. It grows while it holds a reader back, and shrinks
//! while the budget runs short. A new or quiet connection has at most its *share*: an eighth of
//! the budget, divided among the connections.
//!
//! The round trip is the time that SETTINGS take to be acknowledged, so there are no pings for a
//! server to object to.

use std::time::Duration;

use crate::rt::atomic::{AtomicBool, AtomicU32, Ordering};
use crate::rt::{self, Instant};
use crate::transport::Http2;

const SMALLEST: u32 = 64 << 10;
const INITIAL: u32 = 1 << 20;

/// h2 reopens a window only once a third of it is free. A reader that the window holds back may
/// therefore need two round trips, and a little more, to read one window's worth.
const ROUND_TRIPS: u128 = 3;

// Relaxed, all: they only steer the size.
pub(super) struct Window {
    size: AtomicU32,
    /// The shortest round trip so far in microseconds, or zero before the first.
    round_trip: AtomicU32,
    is_outgrown: AtomicBool,
}

impl Window {
    #[inline]
    pub(super) fn size(&self) -> u32 {
        self.size.load(Ordering::Relaxed)
    }

    /// How long a connection must be quiet before its window returns to its share.
    pub(super) fn quiet_period(&self) -> Duration {
        let round_trip = Duration::from_micros(self.round_trip.load(Ordering::Relaxed).into());
        (8 * round_trip).max(Duration::from_secs(1))
    }
}

/// Times one reader. Bytes that merely arrive earn no larger window.
pub(super) struct Meter {
    since: Instant,
    read: usize,
}

impl Meter {
    pub(super) fn start() -> Self {
        Self { since: rt::now(), read: 0 }
    }

    pub(super) fn count(&mut self, bytes: usize, window: &Window) {
        self.read += bytes;
        if self.read >= window.size() as usize {
            let since = std::mem::replace(self, Self::start()).since;
            let round_trip = u128::from(window.round_trip.load(Ordering::Relaxed));
            if (self.since - since).as_micros() < ROUND_TRIPS * round_trip {
                window.is_outgrown.store(true, Ordering::Relaxed);
            }
        }
    }
}

fn share(budget: usize, connections: usize) -> u32 {
    u32::try_from(budget / 8 / connections.max(1)).unwrap_or(u32::MAX).max(SMALLEST)
}

pub(super) struct Tuner {
    initial: u32,
    largest: u32,
    /// What the link calls for.
    wanted: u32,
    budget: usize,
    /// When the SETTINGS that await acknowledgement were sent.
    sent: Option<Instant>,
    acknowledgements: u32,
}

impl Tuner {
    pub(super) fn new(http2: &Http2, budget: usize, connections: usize) -> (Self, Window) {
        // A few streams must not be able to fill the budget, or the connection's window.
        let largest = http2.stream_window.min(share(budget, 1));
        let initial = largest.min(INITIAL).min(share(budget, connections));
        let largest = largest.min(http2.connection_window / 4).max(initial);
        let sent = Some(rt::now());
        (
            Self { initial, largest, wanted: initial, budget, sent, acknowledgements: 0 },
            Window { size: initial.into(), round_trip: 0.into(), is_outgrown: false.into() },
        )
    }

    #[inline]
    pub(super) fn is_over_share(&self, connections: usize) -> bool {
        self.wanted > SMALLEST
            && (self.wanted as usize).saturating_mul(connections) > self.budget / 8
    }

    /// Takes effect at the next [`tune`](Self::tune).
    pub(super) fn return_to_share(&mut self, connections: usize) {
        self.wanted = self.wanted.min(share(self.budget, connections));
    }

    /// Returns whether it has resized the window.
    #[inline]
    pub(super) fn tune(
        &mut self,
        window: &Window,
        acknowledgements: u32,
        held: usize,
        resize: impl FnOnce(u32) -> bool,
    ) -> bool {
        if let Some(sent) = self.sent {
            if acknowledgements == self.acknowledgements {
                return false;
            }
            self.time_round_trip(window, sent);
            self.sent = None;
        }
        // A client's liveness check sends SETTINGS too.
        self.acknowledgements = acknowledgements;
        let old = window.size();
        if window.is_outgrown.load(Ordering::Relaxed) {
            window.is_outgrown.store(false, Ordering::Relaxed);
            self.wanted = self.wanted.max(old.saturating_mul(2).min(self.largest));
        }
        let new = match held {
            // It grows by doubling, since every stream that waits will fill whatever it is given.
            _ if held <= self.budget / 5 => old.saturating_mul(2).min(self.wanted),
            _ if held <= self.budget / 4 => old.min(self.wanted),
            _ if held <= self.budget / 2 => old.min(self.wanted).min(self.initial),
            _ => old.min(SMALLEST),
        };
        let is_resized = new != old && resize(new);
        if is_resized {
            window.size.store(new, Ordering::Relaxed);
            self.sent = Some(rt::now());
        }
        is_resized
    }

    #[cold]
    fn time_round_trip(&self, window: &Window, sent: Instant) {
        let mut taken = u32::try_from((rt::now() - sent).as_micros()).unwrap_or(u32::MAX);
        if self.acknowledgements > 0 {
            taken = taken.min(window.round_trip.load(Ordering::Relaxed));
        }
        window.round_trip.store(taken, Ordering::Relaxed);
    }
}
