//! What the callers and the service have seen, for invariants to read.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use retune::LimitReport;
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

/// What has happened so far in one schedule.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct History {
    /// One for each of the scenario's calls. Reports number them from 1.
    pub calls: Vec<CallHistory>,
    /// The use of each of the policy's limits, as `Control::report` gives it now.
    pub limits: Vec<LimitReport>,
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

    /// Every request message that the service has got, call by call.
    pub fn requests(&self) -> impl Iterator<Item = &Bytes> {
        self.attempts().flat_map(|attempt| &attempt.received)
    }

    /// Every response message that the callers have got, call by call.
    pub fn replies(&self) -> impl Iterator<Item = &Bytes> {
        self.calls.iter().flat_map(|call| &call.received)
    }

    pub(super) fn attempt(&mut self, id: AttemptId) -> &mut Attempt {
        &mut self.calls[id.call].attempts[id.attempt]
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
    /// The encoded messages that its caller has sent.
    pub sent: Vec<Bytes>,
    /// Whether its caller has ended the request.
    pub half_closed: bool,
    /// The encoded messages that its caller has got.
    pub received: Vec<Bytes>,
    /// Whether its caller has stopped reading the response, and not yet resumed.
    pub stalled: bool,
    /// Whether its caller dropped it.
    pub cancelled: bool,
    /// The status that its caller got, OK included. Its metadata is the trailers.
    pub status: Option<Status>,
    /// Whoever waits for more of its request stream.
    pub(super) request_reader: Option<Waker>,
}

/// One request, as the service got it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// When it arrived.
    pub arrived: Instant,
    /// Its metadata.
    pub metadata: MetadataMap,
    /// The encoded messages that the service has got.
    pub received: Vec<Bytes>,
    /// Whether the service has seen the request end cleanly.
    pub half_closed: bool,
    /// The encoded messages that the service has sent.
    pub sent: Vec<Bytes>,
    /// Whether it has been neither answered nor cancelled.
    pub in_service: bool,
    /// The service's answer.
    pub answer: Option<Code>,
    /// What ends its response: the answer, or the error that cut the attempt off.
    pub(super) status: Option<Status>,
    /// Whoever waits for more of its response.
    pub(super) response_reader: Option<Waker>,
    /// The service's task that reads its request stream.
    pub(super) request_task: Option<AbortHandle>,
}

impl Attempt {
    pub(super) fn end(&mut self, status: Status) {
        (self.in_service, self.status) = (false, Some(status));
        if let Some(task) = self.request_task.take() {
            task.abort();
        }
    }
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
    ServiceGot { id: AttemptId, number: usize },
    CallerGot { call: usize, number: usize },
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
            Self::ServiceGot { id, number } => {
                write!(f, "the service gets message {number} of {id}")
            }
            Self::CallerGot { call, number } => write!(f, "call {} gets reply {number}", call + 1),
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
