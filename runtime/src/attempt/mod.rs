//! A call's attempts, and the seam to whatever carries them.

pub(crate) mod arrived;
pub(crate) mod carrier;
mod decide;
pub(crate) mod history;
mod replay;
mod running;
mod schedule;

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::sync::oneshot;
use tonic::Status;
use tonic::body::Body;

use self::arrived::Arrived;
use self::carrier::{Attempt, Carrier, HoldUp};
use self::running::Running;
use self::schedule::Schedule;
use crate::engine::ticket::Ticket;
use crate::interceptor::Call;
use crate::rt::{Flag, Seldom};
use crate::telemetry::Probe;
use crate::wire::buffered::Buffered;

/// A request's messages, as a carrier gets them.
pub(crate) type Outgoing = Buffered<Body>;

/// A response as far as its headers, or why there is none.
pub(crate) type Answer<B> = Result<Arrived<B>, Status>;

/// What the attempts of a call borrow from its driver.
#[derive(Clone, Copy)]
pub(crate) struct Borrowed<'a> {
    pub(crate) ticket: &'a Ticket,
    pub(crate) probe: Option<&'a Probe>,
    pub(crate) notes: &'a Notes,
}

/// What a call's attempts tell its driver.
#[derive(Default)]
pub(crate) struct Notes {
    /// The latest poll left the call waiting for something that the cut is sure to wake.
    pub(crate) hears_cut: Flag,
    pub(crate) delay: Seldom<Delay>,
}

/// What has held a call up, for the message of its deadline.
#[derive(Default)]
pub(crate) struct Delay {
    /// The latest failure that another attempt was to follow.
    pub(crate) retried: Option<Status>,
    /// What the latest attempt is waiting for, if it has no connection.
    pub(crate) waiting_for: Option<carrier::HoldUp>,
}

impl Notes {
    #[inline]
    fn wait(&self, waiting_for: Option<HoldUp>) {
        self.hears_cut.set(true);
        if waiting_for.is_some() || self.delay.get().is_some() {
            self.delay.borrow().waiting_for = waiting_for;
        }
    }
}

/// Sends a call, and sends it again as often as its plan allows.
///
/// Most calls end with their first attempt, so that runs in place. A schedule that has more to do
/// is boxed.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
#[inline(always)]
pub(crate) fn run<C: Carrier<Outgoing>>(
    borrowed: Borrowed<'_>,
    mut carrier: C,
    call: Call,
    written: Option<oneshot::Sender<()>>,
) -> impl Future<Output = Answer<C::Body>> {
    async move {
        let mut schedule = None;
        let (history, failed) = 'first: {
            let mut running = pin!({
                let deadline = call.facts().whole_deadline;
                let mut request = call.into_request(Buffered::new);
                Schedule::arm(&mut schedule, borrowed, &carrier, &mut request, deadline);
                if schedule.as_ref().is_some_and(Schedule::watches_the_time) {
                    break 'first Default::default();
                }
                let (steering, prepaid) = (
                    borrowed.ticket.plan().steering,
                    schedule.as_mut().is_some_and(Schedule::begin_first),
                );
                let first = Attempt {
                    number: 1,
                    deadline,
                    steering,
                    prepaid,
                    written,
                    ..Attempt::default()
                };
                Running::start(borrowed, &mut carrier, request, first)
            });
            let ended = poll_fn(|cx| {
                let mut check_cancelled = |running: &Running<C>, cx: &mut _| match &mut schedule {
                    Some(schedule) if running.may_be_unsent => schedule.replay.check_cancelled(cx),
                    _ => Ok(()),
                };
                check_cancelled(&running, cx)?;
                let progress = running.as_mut().poll(borrowed, cx);
                if progress.is_pending() {
                    check_cancelled(&running, cx)?;
                }
                progress.map(Ok::<_, Status>) as Poll<_>
            });
            let Err(failed) = ended.await? else {
                schedule.iter().for_each(Schedule::succeeded);
                return running.take_response();
            };
            (running.history(), Some(failed))
        };
        match (schedule, failed) {
            (Some(schedule), failed) => Box::pin(schedule.run(history, failed)).await,
            (None, failed) => failed.expect("only a schedule starts with no attempt").into_answer(),
        }
    }
}
