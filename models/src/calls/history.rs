//! What the callers and the service have seen, for invariants to read.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

/// What has happened so far in one schedule.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct History {
    /// One for each of the scenario's calls. Reports number them from 1.
    pub calls: Vec<CallHistory>,
    /// What the latest step led to.
    pub(super) effects: Vec<Effect>,
}

impl History {
    /// Every attempt that has reached the service.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.calls.iter().flat_map(|call| &call.attempts)
    }

    /// How many attempts the service is working on.
    pub fn in_service(&self) -> usize {
        self.attempts().filter(|attempt| attempt.in_service).count()
    }
}

/// What has happened to one call.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CallHistory {
    /// When it started. After stop has begun, no more do.
    pub started: Option<Instant>,
    /// Those of its attempts that reached the service.
    pub attempts: Vec<Attempt>,
    /// Whether its caller dropped it.
    pub cancelled: bool,
    /// The status that its caller got, OK included. Its metadata is the trailers.
    pub status: Option<Status>,
}

/// One request, as the service got it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// When it arrived.
    pub arrived: Instant,
    /// Its metadata.
    pub metadata: MetadataMap,
    /// Whether it has been neither answered nor cancelled.
    pub in_service: bool,
    /// The service's answer.
    pub answer: Option<Code>,
    pub(super) waker: Option<Waker>,
}

#[derive(Clone, Default)]
pub(super) struct SharedHistory(Arc<Mutex<History>>);

impl SharedHistory {
    pub(super) fn lock(&self) -> MutexGuard<'_, History> {
        // An invariant may panic while it reads, which changes nothing.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Which attempt of which call, both from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct AttemptId {
    pub(super) call: usize,
    pub(super) attempt: usize,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.attempt > 0 {
            write!(f, "attempt {} of ", self.attempt + 1)?;
        }
        write!(f, "call {}", self.call + 1)
    }
}

#[derive(Debug)]
pub(super) enum Effect {
    Waited(Duration),
    Woke(usize),
    Paused(usize),
    Blocked(usize),
    Arrived(AttemptId),
    Withdrawn(AttemptId),
    Ended(usize, Status),
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waited(time) => write!(f, "the clock reads {time:?}"),
            Self::Woke(call) => write!(f, "call {} can continue", call + 1),
            Self::Paused(call) => write!(f, "call {} is at an await", call + 1),
            Self::Blocked(call) => write!(f, "call {} has to wait", call + 1),
            Self::Arrived(id) => write!(f, "{id} reaches the service"),
            Self::Withdrawn(id) => write!(f, "the service loses {id}"),
            Self::Ended(call, status) => {
                write!(f, "call {} ends with {:?}", call + 1, status.code())?;
                match status.message() {
                    "" => Ok(()),
                    message => write!(f, " ({message})"),
                }
            }
        }
    }
}
