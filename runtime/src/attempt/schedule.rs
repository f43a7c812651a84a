//! When each attempt starts, and which one's answer is the call's. Retry and hedging differ only in
//! what core's budget says. This supplies the time, and carries its decisions out.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use http::Request;
use retune_core::budget::Budget;
use tonic::{Code, Status};

use super::carrier::{Attempt, Carrier};
use super::decide::{Sequel, decide};
use super::history::History;
use super::replay::Replay;
use super::running::{Cause, Failed, Running};
use super::{Answer, Borrowed, Outgoing};
use crate::engine::deadline::{Deadline, earlier, has_passed};
use crate::engine::shutdown::Phase;
use crate::policy::retry::{Bounds, MaxAttempts, Retry};
use crate::rt::{self, Instant, Timer};
use crate::wire::status;

pub(super) struct Schedule<'a, C> {
    call: Borrowed<'a>,
    retry: &'a Retry,
    carrier: C,
    pub(super) replay: Replay,
    budget: Budget<'a>,
    start: Instant,
    deadline: Option<Instant>,
}

/// The attempts of a schedule that has gone past its first.
struct Field<C: Carrier<Outgoing>> {
    running: Vec<Pin<Box<Running<C>>>>,
    history: History,
    /// The call's status, if no other attempt gives it one.
    last_failure: Option<Failed>,
}

impl<'a, C: Carrier<Outgoing>> Schedule<'a, C> {
    /// Fills `slot`, if the call's plan has retry, and it can be sent again or its attempt is timed.
    #[inline(always)]
    pub(super) fn arm(
        slot: &mut Option<Self>,
        call: Borrowed<'a>,
        carrier: &C,
        request: &mut Request<Outgoing>,
        deadline: Option<Instant>,
    ) {
        let Some(retry) = call.ticket.retry() else { return };
        let Bounds { max_attempts, attempt_timeout, throttle } = retry.bounds();
        let asked = request.extensions().get().map_or(u32::MAX, |MaxAttempts(asked)| *asked);
        let (max_attempts, shared) = (max_attempts.min(asked.max(1)), call.ticket.shared());
        if max_attempts == 1 && attempt_timeout.is_none() {
            return;
        }
        let (replay, max_attempts) = match Replay::hold::<C>(request, &shared.carrier.replay) {
            Some(replay) => (replay, max_attempts),
            None if attempt_timeout.is_none() => return,
            None => (Replay::once::<C>(request, &shared.carrier.replay), 1),
        };
        let start = rt::now();
        let time_allowed = deadline.map(|end| end.saturating_duration_since(start));
        let throttle = throttle.map(|throttle| (&shared.retry_tokens, throttle));
        let mut budget = Budget::new(max_attempts, time_allowed, throttle);
        if let Retry::Hedged(hedging) = retry {
            shared.hedge_tokens.earn(hedging.budget_ratio);
            budget = budget.hedged(hedging.delay, &shared.hedge_tokens);
        }
        slot.get_or_insert(Self {
            call,
            retry,
            carrier: carrier.clone(),
            replay,
            budget,
            start,
            deadline,
        });
    }

    /// Whether it may have to act before the first attempt has ended.
    #[inline]
    pub(super) fn watches_the_time(&self) -> bool {
        matches!(self.retry, Retry::Hedged(_)) || self.retry.bounds().attempt_timeout.is_some()
    }

    /// Takes from the budget a first attempt that runs outside the schedule.
    #[inline]
    pub(super) fn begin_first(&mut self) -> bool {
        self.budget.begin_attempt(Duration::ZERO).is_some()
    }

    #[inline]
    pub(super) fn succeeded(&self) {
        self.budget.succeeded();
    }

    /// Runs from the beginning, or from a `first` attempt that has failed.
    pub(super) async fn run(mut self, history: History, first: Option<Failed>) -> Answer<C::Body> {
        let mut field = Field { running: Vec::new(), history, last_failure: None };
        match first {
            Some(first) => {
                if let Some(answer) = self.failed(&mut field, first) {
                    return answer;
                }
            }
            // It starts even if stop has begun, since the call was admitted.
            None if self.start_next(&mut field, self.start) => {}
            None => return Err(status::deadline_exceeded()),
        }
        let ticket = self.call.ticket;
        let mut timer = pin!(Timer::default());
        let mut draining = pin!(ticket.lane().shutdown.reached(Phase::Draining));
        poll_fn(|cx| {
            loop {
                self.replay.check_cancelled(cx)?;
                if let Some(answer) = self.step(&mut field, cx) {
                    return Poll::Ready(answer);
                }
                if field.running.is_empty() {
                    if draining.as_mut().poll(cx).is_ready() {
                        continue;
                    }
                    self.call.notes.hears_cut.set(true);
                }
                let timeouts = field.running.iter().filter_map(|attempt| self.timeout_of(attempt));
                let next = timeouts.chain(self.due()).min();
                if !next.is_some_and(|at| timer.as_mut().poll(at, ticket.home(), cx)) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    /// Does all that is possible now. Returns the call's answer, if that gives it one.
    fn step(&mut self, field: &mut Field<C>, cx: &mut Context<'_>) -> Option<Answer<C::Body>> {
        loop {
            // Before the next one starts, so that it knows which endpoints these have picked.
            match self.poll_running(field, cx) {
                Some(Ok(mut winner)) => {
                    self.succeeded();
                    self.cancel_losers(field, winner.number);
                    return Some(winner.as_mut().take_response());
                }
                Some(Err(failed)) => {
                    if let Some(answer) = self.failed(field, failed) {
                        return Some(answer);
                    }
                    self.start_if_due(field);
                }
                None if self.start_if_due(field) => {}
                None => return field.running.is_empty().then(|| self.give_up(field)).flatten(),
            }
        }
    }

    /// Takes out the first attempt that is final, has failed or has run out of time.
    fn poll_running(
        &self,
        field: &mut Field<C>,
        cx: &mut Context<'_>,
    ) -> Option<Result<Pin<Box<Running<C>>>, Failed>> {
        let (at, ended) = field.running.iter_mut().enumerate().find_map(|(at, attempt)| {
            let progress = attempt.as_mut().poll(self.call, cx);
            field.history.merge(attempt.history());
            let timeout = self.timeout_of(attempt);
            let is_late = match &progress {
                Poll::Pending => has_passed(timeout),
                // The server was told of the timeout, and may notice it first.
                Poll::Ready(Err(failed)) => is_explained_by(&failed.status, timeout),
                Poll::Ready(Ok(())) => false,
            };
            match progress {
                _ if is_late => Some((at, Err(self.time_out(attempt)))),
                Poll::Ready(ended) => Some((at, ended)),
                Poll::Pending => None,
            }
        })?;
        let attempt = field.running.remove(at);
        Some(ended.map(|()| attempt))
    }

    /// When an attempt's own time is up, if that is before the call's.
    fn timeout_of(&self, attempt: &Running<C>) -> Option<Instant> {
        attempt.deadline.filter(|_| attempt.deadline != self.deadline)
    }

    fn time_out(&self, attempt: &Running<C>) -> Failed {
        attempt.blame();
        let (attempt, allowed) =
            (attempt.number, self.retry.bounds().attempt_timeout.unwrap_or_default());
        let message = format!("attempt {attempt} outlasted its `attempt_timeout` of {allowed:?}");
        let status = Status::deadline_exceeded(message);
        Failed { attempt, status, cause: Cause::AttemptTimeout }
    }

    /// Returns the call's answer, if this failure is it.
    fn failed(&mut self, field: &mut Field<C>, failed: Failed) -> Option<Answer<C::Body>> {
        let is_deadline =
            failed.cause != Cause::AttemptTimeout && is_explained_by(&failed.status, self.deadline);
        if is_deadline || self.is_draining() && field.running.is_empty() {
            return Some(failed.into_answer());
        }
        let (method, elapsed) =
            (self.call.ticket.traits.at(self.replay.uri.path()), self.elapsed());
        let sequel = decide(self.retry, &mut self.budget, &self.replay, method, &failed, elapsed);
        if let Some(probe) = self.call.probe {
            probe.attempt_ended(failed.attempt, failed.status.code());
        }
        match sequel {
            Err(fault) => Some(Err(fault)),
            Ok(Sequel::Fatal) => {
                self.cancel_losers(field, failed.attempt);
                Some(failed.into_answer())
            }
            Ok(Sequel::OthersMayFollow) => {
                self.call.notes.delay.borrow().retried = Some(failed.status.clone());
                field.last_failure = Some(failed);
                None
            }
        }
    }

    fn start_if_due(&mut self, field: &mut Field<C>) -> bool {
        let now = rt::now();
        self.due().is_some_and(|due| now >= due) && self.start_next(field, now)
    }

    fn start_next(&mut self, field: &mut Field<C>, now: Instant) -> bool {
        let Some(number) = self.budget.begin_attempt(now - self.start) else {
            // A hedge that was denied can be asked for again only while there is something to hedge.
            if field.running.is_empty() {
                self.budget.give_up();
            }
            return false;
        };
        let timeout = self.retry.bounds().attempt_timeout.and_then(|it| now.checked_add(it));
        let deadline = earlier(self.deadline, timeout);
        let attempt = Attempt {
            number,
            deadline,
            is_timed: deadline != self.deadline,
            steering: self.call.ticket.plan().steering,
            history: field.history,
            prepaid: true,
            written: None,
        };
        let request = self.replay.request::<C>(number - 1);
        field.running.push(Box::pin(Running::start(
            self.call,
            &mut self.carrier,
            request,
            attempt,
        )));
        true
    }

    /// With no attempt running, returns the call's answer unless another is still to start.
    fn give_up(&self, field: &mut Field<C>) -> Option<Answer<C::Body>> {
        let last = field.last_failure.take_if(|_| self.due().is_none())?;
        if self.budget.due().is_none() {
            return Some(last.into_answer());
        }
        let last = status::summary(&last.status);
        Some(Err(Status::unavailable(format!("stopped while waiting to retry after {last}"))))
    }

    fn cancel_losers(&self, field: &mut Field<C>, winner: u32) {
        for loser in field.running.drain(..) {
            if loser.number < winner {
                loser.blame();
            }
            if let Some(probe) = self.call.probe {
                probe.attempt_ended(loser.number, Code::Cancelled);
            }
        }
    }

    /// When the next attempt starts. None does once stop has begun.
    fn due(&self) -> Option<Instant> {
        let due = self.budget.due().filter(|_| !self.is_draining())?;
        // A year is as good as never, and cannot overflow the clock.
        Some(self.start + due.min(Duration::from_secs(365 * 24 * 3600)))
    }

    fn is_draining(&self) -> bool {
        self.call.ticket.lane().shutdown.has_reached(Phase::Draining)
    }

    fn elapsed(&self) -> Duration {
        rt::now() - self.start
    }
}

/// Whether `status` is what a peer says when `deadline` passes, and it just has.
fn is_explained_by(status: &Status, deadline: Option<Instant>) -> bool {
    matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled)
        && Deadline::at(deadline).is_due()
}
