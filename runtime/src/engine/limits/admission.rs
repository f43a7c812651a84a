//! Takes one call past all the limits of its plan, or past none.

use std::mem;
use std::sync::Arc;

use super::ScopeLimit;
use crate::engine::before;
use crate::engine::refusal::{Exceeded, OverLimit};
use crate::interceptor::{Call, Interceptor, Next, Outcome};
use crate::rt::atomic::Ordering;
use crate::rt::{self, RuntimeHandle};

pub(crate) struct Admission {
    /// Narrowest first, so that the queue of one slow method holds none of the server's permits.
    limits: Vec<ScopeLimit>,
    runtime: Arc<RuntimeHandle>,
}

/// What a call has taken so far. It is all given back on drop.
struct Taken<'a> {
    tokens_from: &'a [ScopeLimit],
    permits_in: &'a [ScopeLimit],
}

impl Admission {
    pub(in crate::engine) fn new(limits: Vec<ScopeLimit>, runtime: &Arc<RuntimeHandle>) -> Self {
        Self { limits, runtime: Arc::clone(runtime) }
    }

    /// The way in of a call that need not wait: no lock, and no allocation. If it returns `true`,
    /// the call must [leave](Self::leave).
    pub(in crate::engine) fn try_enter(&self) -> bool {
        let Ok(mut taken) = self.take_tokens() else { return false };
        for (at, limit) in self.limits.iter().enumerate() {
            if limit.settings.concurrency.is_some() && !limit.limiter.permits.try_take() {
                return false;
            }
            taken.permits_in = &self.limits[..=at];
        }
        mem::forget(taken);
        true
    }

    pub(in crate::engine) fn leave(&self) {
        drop(Taken { tokens_from: &[], permits_in: &self.limits });
    }

    /// Fails with the limit that has no token left.
    fn take_tokens(&self) -> Result<Taken<'_>, &ScopeLimit> {
        let mut taken = Taken { tokens_from: &[], permits_in: &[] };
        for (at, limit) in self.limits.iter().enumerate() {
            if let Some(earnings) =
                limit.earnings.as_ref().filter(|_| limit.settings.rate.is_some())
                && !limit.limiter.spending.try_take(earnings, rt::now())
            {
                return Err(limit);
            }
            taken.tokens_from = &self.limits[..=at];
        }
        Ok(taken)
    }

    async fn acquire(&self, limit: &ScopeLimit) -> Result<(), OverLimit> {
        let (settings, permits) = (&limit.settings, &limit.limiter.permits);
        let Some(concurrency) = settings.concurrency.filter(|_| !permits.try_take()) else {
            return Ok(());
        };
        let full =
            || limit.refuse(Exceeded::Concurrency { limit: concurrency, queue: settings.queue });
        let turn = (settings.queue > 0)
            .then(|| permits.wait(settings.queue))
            .flatten()
            .ok_or_else(full)?;
        let give_up_at = settings.queue_timeout.and_then(|timeout| rt::now().checked_add(timeout));
        let late =
            || limit.refuse(Exceeded::QueueTimeout(settings.queue_timeout.unwrap_or_default()));
        before(give_up_at, &self.runtime, turn).await.ok_or_else(late)
    }
}

/// The way in of any other call. As a stage that has not called `next`, it is dropped if the call
/// is cancelled, runs out of time or is cut.
impl Interceptor for Admission {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let too_fast = |limit: &ScopeLimit| {
            limit.refuse(Exceeded::Rate(limit.settings.rate.unwrap_or_default()))
        };
        let mut taken = self.take_tokens().map_err(too_fast)?;
        for (at, limit) in self.limits.iter().enumerate() {
            self.acquire(limit).await?;
            taken.permits_in = &self.limits[..=at];
        }
        taken.tokens_from = &[];
        next.run(call).await
    }
}

impl ScopeLimit {
    fn refuse(&self, limit: Exceeded) -> OverLimit {
        // Relaxed: a statistic that orders nothing.
        self.limiter.refused.fetch_add(1, Ordering::Relaxed);
        OverLimit { scope: Arc::clone(&self.limiter.scope), limit }
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        for limit in self.tokens_from.iter().filter(|limit| limit.settings.rate.is_some()) {
            limit.limiter.spending.give_back();
        }
        // Widest first, so that a waiter which the narrowest admits finds room in the others.
        for limit in
            self.permits_in.iter().rev().filter(|limit| limit.settings.concurrency.is_some())
        {
            limit.limiter.permits.give_back();
        }
    }
}
