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
use super::running::{Cause, Ended, Failed, Running};
use super::{Answer, Borrowed, Outgoing};
use crate::engine::deadline::{Deadline, earlier};
use crate::engine::shutdown::Phase;
use crate::policy::retry::{Bounds, MaxAttempts, Retry};
use crate::rt::{self, Instant, Timer};
use crate::wire::status;

pub(crate) struct Schedule<'a, C> {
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
    /// `None` if the request cannot be sent again. Otherwise `first` is taken from the budget.
    #[inline]
    pub(super) fn new(
        call: Borrowed<'a>,
        retry: &'a Retry,
        carrier: &C,
        request: &mut Request<Outgoing>,
        first: &mut Attempt,
    ) -> Option<Self> {
        let (shared, Bounds { max_attempts, attempt_timeout, throttle }) =
            (call.ticket.shared(), retry.bounds());
        let asked = request.extensions().get().map_or(u32::MAX, |MaxAttempts(asked)| *asked);
        let max_attempts = max_attempts.min(asked.max(1));
        if max_attempts == 1 && attempt_timeout.is_none() {
            return None;
        }
        let (start, deadline) = (rt::now(), first.deadline);
        let time_allowed = deadline.map(|end| end.saturating_duration_since(start));
        let throttle = throttle.map(|throttle| (&shared.retry_tokens, throttle));
        let mut budget = Budget::new(max_attempts, time_allowed, throttle);
        if let Retry::Hedged(hedging) = retry {
            shared.hedge_tokens.earn(hedging.budget_ratio);
            budget = budget.hedged(hedging.delay, &shared.hedge_tokens);
        }
        budget.begin_attempt(Duration::ZERO)?;
        let replay = Replay::hold::<C>(request, &shared.carrier.replay)?;
        first.prepaid = true;
        first.deadline = earlier(deadline, attempt_timeout.and_then(|it| start.checked_add(it)));
        Some(Self { call, retry, carrier: carrier.clone(), replay, budget, start, deadline })
    }

    /// Whether it may have to act before the first attempt has ended.
    #[inline]
    pub(super) fn watches_the_time(&self) -> bool {
        self.budget.due().is_some() || self.retry.bounds().attempt_timeout.is_some()
    }

    #[inline]
    pub(super) fn succeeded(&self) {
        self.budget.succeeded();
    }

    pub(super) fn run_beside(
        self,
        first: Pin<Box<Running<C>>>,
    ) -> impl Future<Output = Answer<C::Body>> {
        self.run(Field { running: vec![first], history: History::default(), last_failure: None })
    }

    pub(super) async fn run_after(mut self, history: History, first: Failed) -> Answer<C::Body> {
        let mut field = Field { running: Vec::new(), history, last_failure: None };
        match self.failed(&mut field, first) {
            Some(answer) => answer,
            None => self.run(field).await,
        }
    }

    async fn run(mut self, mut field: Field<C>) -> Answer<C::Body> {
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
                    self.call.notes.borrow().hears_cut = true;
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
                Some((winner, Ended::Final(answer))) => {
                    self.succeeded();
                    self.cancel_losers(field, winner);
                    return Some(answer);
                }
                Some((_, Ended::Failed(failed))) => {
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

    /// Takes out the first attempt that has ended or run out of time, and gives its number.
    fn poll_running(
        &self,
        field: &mut Field<C>,
        cx: &mut Context<'_>,
    ) -> Option<(u32, Ended<C::Body>)> {
        let (at, ended) = field.running.iter_mut().enumerate().find_map(|(at, attempt)| {
            let progress = attempt.as_mut().poll(self.call, cx);
            field.history.merge(attempt.history());
            let timeout = self.timeout_of(attempt);
            let is_late = match &progress {
                Poll::Pending => timeout.is_some_and(|timeout| rt::now() >= timeout),
                // The server was told of the timeout, and may notice it first.
                Poll::Ready(Ended::Failed(Failed { status, .. })) => {
                    matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled)
                        && Deadline::at(timeout).is_due()
                }
                Poll::Ready(Ended::Final(_)) => false,
            };
            match progress {
                _ if is_late => Some((at, self.time_out(attempt))),
                Poll::Ready(ended) => Some((at, ended)),
                Poll::Pending => None,
            }
        })?;
        Some((field.running.remove(at).number, ended))
    }

    /// When an attempt's own time is up, if that is before the call's.
    fn timeout_of(&self, attempt: &Running<C>) -> Option<Instant> {
        attempt.deadline.filter(|_| attempt.deadline != self.deadline)
    }

    fn time_out(&self, attempt: &Running<C>) -> Ended<C::Body> {
        attempt.blame();
        let (attempt, allowed) =
            (attempt.number, self.retry.bounds().attempt_timeout.unwrap_or_default());
        let message = format!("attempt {attempt} outlasted its `attempt_timeout` of {allowed:?}");
        let status = Status::deadline_exceeded(message);
        Ended::Failed(Failed { attempt, status, cause: Cause::AttemptTimeout })
    }

    /// Returns the call's answer, if this failure is it.
    fn failed(&mut self, field: &mut Field<C>, failed: Failed) -> Option<Answer<C::Body>> {
        let is_deadline = matches!(failed.status.code(), Code::DeadlineExceeded | Code::Cancelled)
            && failed.cause != Cause::AttemptTimeout
            && Deadline::at(self.deadline).is_due();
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
                self.call.notes.borrow().retried = Some(failed.status.clone());
                field.last_failure = Some(failed);
                None
            }
        }
    }

    fn start_if_due(&mut self, field: &mut Field<C>) -> bool {
        let now = rt::now();
        if self.due().is_none_or(|due| now < due) {
            return false;
        }
        let Some(number) = self.budget.begin_attempt(now - self.start) else {
            // A hedge that was denied can be asked for again only while there is something to hedge.
            if field.running.is_empty() {
                self.budget.give_up();
            }
            return false;
        };
        let timeout = self.retry.bounds().attempt_timeout.and_then(|it| now.checked_add(it));
        let attempt = Attempt {
            number,
            deadline: earlier(self.deadline, timeout),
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
            true,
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
