//! The size of a connection's stream windows. It grows while it holds a reader back, and shrinks
//! while the budget runs short.
//!
//! The round trip is the time that SETTINGS take to be acknowledged, so there are no pings for a
//! server to object to.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use tokio::time::Instant;

use crate::transport::Http2;

const SMALLEST: u32 = 64 << 10;
const INITIAL: u32 = 1 << 20;

/// h2 reopens a window only once a third of it is free. A reader that the window holds back may
/// therefore need two round trips, and a little more, to read one window's worth.
const ROUND_TRIPS: u128 = 3;

// Relaxed, all: they only steer the size.
pub(super) struct Window {
    size: AtomicU32,
    /// The shortest seen, in microseconds. It is zero until the first.
    round_trip: AtomicU32,
    is_outgrown: AtomicBool,
}

impl Window {
    #[inline]
    pub(super) fn size(&self) -> u32 {
        self.size.load(Ordering::Relaxed)
    }
}

/// Times one reader. Bytes that merely arrive earn no larger window.
pub(super) struct Meter {
    since: Instant,
    read: usize,
}

impl Meter {
    pub(super) fn start() -> Self {
        Self { since: Instant::now(), read: 0 }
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
    pub(super) fn new(http2: &Http2, budget: usize) -> (Self, Window) {
        // No few streams may come to fill the budget, or the connection's window.
        let largest = http2.stream_window.min(u32::try_from(budget / 8).unwrap_or(u32::MAX));
        let initial = largest.min(INITIAL);
        let largest = largest.min(http2.connection_window / 4).max(initial);
        let sent = Some(Instant::now());
        (
            Self { initial, largest, wanted: initial, budget, sent, acknowledgements: 0 },
            Window { size: initial.into(), round_trip: 0.into(), is_outgrown: false.into() },
        )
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
            (self.sent, self.acknowledgements) = (None, acknowledgements);
        }
        let old = window.size();
        if window.is_outgrown.load(Ordering::Relaxed) {
            window.is_outgrown.store(false, Ordering::Relaxed);
            self.wanted = self.wanted.max(old.saturating_mul(2).min(self.largest));
        }
        let new = match held {
            // By doubling, since every stream that waits will fill whatever it is given.
            _ if held <= self.budget / 5 => old.saturating_mul(2).min(self.wanted),
            _ if held <= self.budget / 4 => old,
            _ if held <= self.budget / 2 => old.min(self.initial),
            _ => old.min(SMALLEST),
        };
        let is_resized = new != old && resize(new);
        if is_resized {
            window.size.store(new, Ordering::Relaxed);
            self.sent = Some(Instant::now());
        }
        is_resized
    }

    #[cold]
    fn time_round_trip(&self, window: &Window, sent: Instant) {
        let mut taken = u32::try_from(sent.elapsed().as_micros()).unwrap_or(u32::MAX);
        if self.acknowledgements > 0 {
            taken = taken.min(window.round_trip.load(Ordering::Relaxed));
        }
        window.round_trip.store(taken, Ordering::Relaxed);
    }
}
