//! The channel task passes events to the subchannel states, performs the actions that result, and
//! serves the queue. It owns the connections, so if it ends with its runtime, a later call can
//! start afresh.

use std::future::{pending, poll_fn};
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tonic::Status;

use super::pool::{Pool, State};
use super::queue::Waiter;
use super::resolve::Resolution;
use super::subchannels::Subchannels;
use crate::balance::subchannel_states::Action;
use crate::rt::atomic::Ordering;
use crate::rt::{self, Instant, coop, lock, sleep_until};

/// Where calls belong on particular endpoints, the first connection waits this long for the others.
/// A new channel would otherwise send every key to whichever endpoint answered first.
const GATHERING: Duration = Duration::from_millis(250);

enum Startup {
    Unconnected,
    /// Picks are shown no connection until this time, or until all are made.
    Gathering(Instant),
    Over,
}

pub(super) struct ChannelTask {
    pool: Arc<Pool>,
    /// `None` only as the channel task is dropped.
    resolution: Option<Resolution>,
    subchannels: Subchannels,
    startup: Startup,
    /// This task has set [`Pool::awaits_call`].
    awaits_call: bool,
    /// If this is set when the task ends, waiting calls fail with it instead of starting another
    /// task.
    failure_reason: Option<&'static str>,
}

impl ChannelTask {
    pub(super) fn new(pool: Arc<Pool>, resolution: Resolution) -> Self {
        let subchannels = Subchannels::new(Arc::clone(&pool));
        Self {
            pool,
            resolution: Some(resolution),
            subchannels,
            startup: Startup::Unconnected,
            awaits_call: false,
            failure_reason: None,
        }
    }

    /// Fails the calls that wait, instead of running.
    pub(super) fn fail(mut self, reason: &'static str) {
        self.failure_reason = Some(reason);
    }

    pub(super) async fn run(self) {
        // A local is dropped while a panic unwinds, which is how `drop` knows of one.
        let mut task = self;
        let pool = Arc::clone(&task.pool);
        // On a runtime with no timer this panics here, and not in each dial.
        drop(sleep_until(rt::now()));
        pool.closed.unless_set(task.drive(&pool)).await;
    }

    async fn drive(&mut self, pool: &Pool) {
        loop {
            let timer = self.act();
            let mut woken = pin!(async {
                let timer = async {
                    match timer {
                        Some(at) => sleep_until(at).await,
                        None => pending().await,
                    }
                };
                tokio::select! {
                    biased;
                    () = pool.wake_task.notified() => {}
                    () = timer => {}
                }
            });
            poll_fn(
                |cx| if self.poll_events(cx) { Poll::Ready(()) } else { woken.as_mut().poll(cx) },
            )
            .await;
            coop::consume_budget().await;
        }
    }

    /// Passes events to the subchannel states. Returns whether there were any.
    fn poll_events(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(resolution) = &mut self.resolution else { return false };
        let resolved = resolution.poll_change(cx).map(|change| self.subchannels.follow(change));
        self.subchannels.poll_events(cx).is_ready() || resolved.is_ready()
    }

    /// The time until which picks must not see the connections, while the channel is starting.
    fn gathers_until(&mut self, now: Instant) -> Option<Instant> {
        let until = match self.startup {
            Startup::Unconnected if self.subchannels.has_connected() => now + GATHERING,
            Startup::Gathering(until) => until,
            Startup::Unconnected | Startup::Over => return None,
        };
        let state = self.pool.state();
        let gathers = state.has_affinity && now < until && state.states.is_partly_connected();
        self.startup = if gathers { Startup::Gathering(until) } else { Startup::Over };
        gathers.then_some(until)
    }

    /// Serves the queue, and performs the pending actions. Returns when the next timer is due.
    fn act(&mut self) -> Option<Instant> {
        let now = rt::now();
        let (gathers_until, pool) = (self.gathers_until(now), &*self.pool);
        let saturated = mem::take(&mut *lock(&pool.saturated));
        saturated.into_iter().for_each(|id| self.subchannels.watch_capacity(id));
        if gathers_until.is_none() {
            self.subchannels.publish();
        }

        let mut state = pool.state();
        let State { states, queue, .. } = &mut *state;
        let was_called = self.awaits_call && !pool.awaits_call.load(Ordering::Relaxed);
        if was_called || queue.len() > 0 {
            states.demand(now);
        }
        states.advance(now);
        let served = queue.serve(|Waiter { options, tried, waits_for_ready, arrival, .. }| {
            let failure = || {
                let fail_fast_reason = || states.fail_fast_reason(*arrival, options);
                Some(Err(Status::unavailable((!waits_for_ready).then(fail_fast_reason)??)))
            };
            pool.pick(&pool.settings.pick_info(options, *tried), |_| true)
                .transpose()
                .or_else(failure)
        });
        let actions: Vec<_> = std::iter::from_fn(|| states.next_action()).collect();
        let (timer, due) = (states.next_timer(), states.next_due());
        drop(state);

        self.awaits_call &= !was_called;
        if !self.awaits_call && due.is_some_and(|at| at <= now) {
            self.awaits_call = true;
            pool.awaits_call.store(true, Ordering::Relaxed);
        }
        served.deliver();
        let rewatches = actions.contains(&Action::Rewatch);
        for action in actions {
            match action {
                Action::Dial(id) => self.subchannels.dial(id),
                Action::LookUp => self.resolution.iter().for_each(Resolution::resolve_now),
                Action::Rewatch => self.subchannels.rewatch_health(),
            }
        }
        if rewatches {
            // A watch that found no stream free may have asked for a dial.
            return self.act();
        }
        timer.into_iter().chain(gathers_until).chain(due.filter(|at| *at > now)).min()
    }
}

impl Drop for ChannelTask {
    fn drop(&mut self) {
        self.pool.routes.clear();
        let resolution = self.resolution.take().map(Resolution::suspend);
        // Once the channel has closed, the application's stream of endpoints is let go.
        let resolution = resolution.filter(|_| !self.pool.closed.is_set());
        let waiters = {
            let mut state = self.pool.state();
            state.states.clear();
            state.unowned_resolution = resolution;
            state.queue.take_all()
        };
        let panic = "the channel's task panicked: its runtime needs the time and I/O drivers";
        if let Some(failure_reason) =
            self.failure_reason.or(std::thread::panicking().then_some(panic))
        {
            for waiter in waiters {
                _ = waiter.answer.send(Err(Status::unavailable(failure_reason)));
            }
        }
    }
}
