//! When each attempt starts, and which one's answer is the call's. Retry and hedging differ only in
//! what core's budget says. This supplies the time, and carries its decisions out.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use http::Request;
use retune_core::budget::Budget;
use smallvec::SmallVec;
use tonic::{Code, Status};

use super::decide::decide;
use super::replay::Replay;
use super::running::{AttemptFuture, Failed, Progress, Running};
use super::{Attempt, CallState, Carrier, HeadResult, History, LostToHedge, Outgoing};
use crate::engine::{Phase, Ticket};
use crate::interceptor::Call;
use crate::policy::{Bounds, MaxAttempts, Retry};
use crate::rt::{self, Instant, Timer, oneshot};
use crate::wire::{Buffered, status};

/// The longest wait for an attempt. It is as good as never, and cannot overflow the clock.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Sends a call, and sends it again as often as its plan allows.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
#[inline(always)]
pub(crate) fn run<C: Carrier<Outgoing>>(
    state: &CallState,
    carrier: C,
    call: Call,
    written: Option<oneshot::Sender<()>>,
) -> impl Future<Output = HeadResult> {
    async move {
        let schedule = &mut Schedule::new(state, carrier);
        let running;
        // The first attempt starts even if stop has begun, since the call was admitted.
        let first = pin!(Some({
            let mut request = call.into_request(Buffered::new);
            schedule.enable_retries(&mut request);
            let attempt = schedule.begin(Duration::ZERO).ok_or_else(status::deadline_exceeded)?;
            running = schedule.start_telemetry(&attempt, &mut request);
            schedule.carrier.carry(request, Attempt { written, ..attempt })
        }));
        schedule.finish(running, AttemptFuture::First(first)).await
    }
}

/// A first attempt that was made as a direct call, and whose answer may not be the call's.
pub(crate) struct FirstAttempt {
    pub(crate) request: Request<Outgoing>,
    pub(crate) history: History,
    pub(crate) answer: HeadResult,
}

/// [`run`], from the answer to the first attempt on.
pub(crate) async fn resume<C: Carrier<Outgoing>>(
    state: &CallState,
    carrier: C,
    FirstAttempt { mut request, history, answer }: FirstAttempt,
) -> HeadResult {
    let schedule = &mut Schedule { history, ..Schedule::new(state, carrier) };
    schedule.enable_retries(&mut request);
    drop(request);
    let first = Running::of(&schedule.begin(Duration::ZERO).ok_or_else(status::deadline_exceeded)?);
    schedule.finish(first, AttemptFuture::Answered(Some(answer))).await
}

/// The attempts that are running, oldest first.
type Attempts<'a, F> = SmallVec<[(Running, AttemptFuture<'a, F>); 1]>;

struct Schedule<'a, C> {
    call: &'a CallState,
    ticket: &'a Ticket,
    retry: &'a Retry,
    carrier: C,
    start: Instant,
    budget: Budget<'a>,
    /// `None` if the call has only one attempt.
    replay: Option<Replay>,
    history: History,
    /// The call's status, if no other attempt gives it one.
    last_failure: Option<Failed>,
}

impl<'a, C: Carrier<Outgoing>> Schedule<'a, C> {
    #[inline(always)]
    fn new(call: &'a CallState, carrier: C) -> Self {
        let (ticket, start, budget) = (&*call.ticket, rt::now(), Budget::new(1, None, None));
        let (retry, (replay, history, last_failure)) = (ticket.retry(), Default::default());
        Self { call, ticket, retry, carrier, start, budget, replay, history, last_failure }
    }

    /// Allows further attempts, if the plan has them and the request can be kept.
    #[inline(always)]
    fn enable_retries(&mut self, request: &mut Request<Outgoing>) {
        let (Bounds { max_attempts, throttle, .. }, shared) =
            (self.retry.bounds(), self.ticket.shared());
        let asked = request.extensions().get().map_or(u32::MAX, |MaxAttempts(asked)| *asked);
        let max_attempts = max_attempts.min(asked);
        if max_attempts < 2 || !Replay::hold::<C>(&mut self.replay, request, &shared.carrier.replay)
        {
            return;
        }
        let time_allowed = self.call.deadline().whole.map(|end| end - self.start);
        let throttle = throttle.map(|throttle| (&shared.retry_tokens, throttle));
        let mut budget = Budget::new(max_attempts, time_allowed, throttle);
        if let Retry::Hedged(hedging) = self.retry {
            shared.hedge_tokens.earn(hedging.budget_ratio);
            budget = budget.hedged(hedging.delay, &shared.hedge_tokens);
        }
        self.budget = budget;
    }

    /// Takes an attempt from the budget, if that has one.
    #[inline(always)]
    fn begin(&mut self, elapsed: Duration) -> Option<Attempt> {
        let (number, whole) = (self.budget.begin_attempt(elapsed)?, self.call.deadline().whole);
        let timeout = self
            .retry
            .bounds()
            .attempt_timeout
            .and_then(|it| (self.start + elapsed).checked_add(it));
        let timeout = timeout.filter(|timeout| whole.is_none_or(|whole| *timeout < whole));
        Some(Attempt {
            number,
            deadline: timeout.or(whole),
            has_attempt_timeout: timeout.is_some(),
            history: self.history,
            is_replayable: self.replay.is_some(),
            lost_to_hedge: LostToHedge::new(matches!(self.retry, Retry::Hedged(_))),
            reports_endpoint: self.call.wants_endpoints(),
            ..Attempt::of(self.ticket, self.call.deadline())
        })
    }

    /// Starts an attempt's telemetry, which may add to its request.
    #[inline(always)]
    fn start_telemetry(&self, attempt: &Attempt, request: &mut Request<Outgoing>) -> Running {
        if let Some(telemetry) = &self.call.telemetry {
            let is_hedge = attempt.number > 1 && matches!(self.retry, Retry::Hedged(_));
            telemetry.attempt_started(attempt.number, is_hedge, request.headers_mut());
        }
        Running::of(attempt)
    }

    /// Sees the first attempt through, and any that follow it.
    #[inline(always)]
    async fn finish(&mut self, first: Running, future: AttemptFuture<'_, C::Future>) -> HeadResult {
        let attempts = &mut Attempts::from_buf([(first, future)]);
        let mut timer = pin!(Timer::default());
        let mut draining = pin!(self.ticket.lane().shutdown.reached(Phase::Draining));
        let ended = poll_fn(|cx| self.poll(attempts, timer.as_mut(), draining.as_mut(), cx)).await;
        ended.or_else(|failed| failed.response.ok_or(failed.status))
    }

    #[inline]
    fn poll(
        &mut self,
        attempts: &mut Attempts<'_, C::Future>,
        mut timer: Pin<&mut Timer>,
        mut draining: Pin<&mut impl Future>,
        cx: &mut Context<'_>,
    ) -> Progress {
        // A carrier cannot see that a request which was kept has been cancelled.
        self.replay.as_mut().map_or(Ok(()), |replay| replay.handle.check(cx))?;
        loop {
            // Running attempts are polled before the next starts, so that it knows their endpoints.
            let ended = attempts.iter_mut().enumerate().find_map(|(at, (attempt, sending))| {
                let Poll::Ready(ended) =
                    attempt.poll::<C>(sending, self.call, &mut self.history, cx)
                else {
                    return None;
                };
                Some((at, attempt.number, ended))
            });
            let has_failed = match ended {
                Some((_, winner, Ok(response))) => {
                    self.note_losers(attempts, winner);
                    self.call
                        .progress
                        .borrow_mut()
                        .endpoint_log
                        .iter()
                        .for_each(|log| log.note_winner(winner));
                    return Poll::Ready(Ok(response));
                }
                Some((at, number, Err(failed))) => {
                    attempts.remove(at);
                    self.handle_failure(attempts, number, failed).map(|()| true)?
                }
                None => false,
            };
            if self.due().is_some_and(|due| self.start_next(attempts, due)) || has_failed {
                continue;
            }
            if attempts.is_empty() {
                self.check_more_is_due()?;
                if draining.as_mut().poll(cx).is_ready() {
                    continue;
                }
                _ = self.call.wait_on_carrier::<()>(None);
            }
            let next =
                attempts.iter().filter_map(|(attempt, _)| attempt.timeout).chain(self.due()).min();
            if !next.is_some_and(|at| timer.as_mut().poll(at, self.ticket.runtime(), cx)) {
                return Poll::Pending;
            }
        }
    }

    /// Decides what follows the failure of attempt `number`. Returns the failure if it ends the call.
    #[cold]
    fn handle_failure(
        &mut self,
        attempts: &Attempts<'_, C::Future>,
        number: u32,
        failed: Failed,
    ) -> Result<(), Failed> {
        self.ticket.note_attempt_ended(number, failed.status.code());
        let is_deadline = !failed.is_timeout && self.call.deadline().is_cause_of(&failed.status);
        let is_last = is_deadline || self.is_draining() && attempts.is_empty();
        let Some(replay) = self.replay.as_ref().filter(|_| !is_last) else { return Err(failed) };
        let elapsed = rt::now() - self.start;
        let is_fatal = decide(self.ticket, &mut self.budget, replay, number, &failed, elapsed);
        if let Some(telemetry) = &self.call.telemetry {
            telemetry.attempt_ended(number, failed.status.code());
        }
        if is_fatal? {
            self.note_losers(attempts, number);
            return Err(failed);
        }
        if attempts.is_empty() && self.due().is_some() {
            self.call.telemetry.iter().for_each(|telemetry| telemetry.backs_off());
        }
        self.call.progress.borrow_mut().last_failure = Some(failed.status.clone());
        self.last_failure = Some(failed);
        Ok(())
    }

    /// Tells the attempts that have lost to `winner`. Dropping them then cancels them.
    #[inline]
    fn note_losers(&self, attempts: &Attempts<'_, C::Future>, winner: u32) {
        for (loser, _) in attempts.iter().filter(|(attempt, _)| attempt.number != winner) {
            if loser.number < winner {
                loser.lost_to_hedge.set();
            }
            self.ticket.note_attempt_ended(loser.number, Code::Cancelled);
            if let Some(telemetry) = &self.call.telemetry {
                telemetry.attempt_ended(loser.number, Code::Cancelled);
            }
        }
    }

    /// Starts the attempt that is `due`, if that time has come and the budget still allows it.
    #[cold]
    fn start_next(&mut self, attempts: &mut Attempts<'_, C::Future>, due: Instant) -> bool {
        let now = rt::now();
        if now < due {
            return false;
        }
        let Some((attempt, replay)) = self.begin(now - self.start).zip(self.replay.as_ref()) else {
            // A hedge that was denied can be asked for again only while there is something to hedge.
            if attempts.is_empty() {
                self.budget.give_up();
            }
            return false;
        };
        let mut request = replay.request::<C>(attempt.number - 1);
        let running = self.start_telemetry(&attempt, &mut request);
        attempts
            .push((running, AttemptFuture::Later(Box::pin(self.carrier.carry(request, attempt)))));
        true
    }

    /// With no attempt running, the last failure is the call's unless another is still to start.
    #[cold]
    fn check_more_is_due(&mut self) -> Result<(), Failed> {
        let is_over = self.due().is_none();
        let Some(last) = self.last_failure.take_if(|_| is_over) else { return Ok(()) };
        if self.budget.due().is_none() {
            return Err(last);
        }
        let last = status::summary(&last.status);
        Err(Status::unavailable(format!("stopped while waiting to retry after {last}")).into())
    }

    /// When the next attempt starts. None does once stop has begun.
    #[inline]
    fn due(&self) -> Option<Instant> {
        Some(self.start + self.budget.due().filter(|_| !self.is_draining())?.min(YEAR))
    }

    fn is_draining(&self) -> bool {
        self.ticket.lane().shutdown.has_reached(Phase::Draining)
    }
}
