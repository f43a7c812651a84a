//! Takes one call past all the limits of its plan, or past none.

use tonic::Status;

use super::ScopeLimit;
use crate::engine::before;
use crate::rt::atomic::Ordering;
use crate::rt::{self, RuntimeHandle};

#[derive(Clone)]
pub(crate) struct Admission {
    /// Narrowest first, so that the queue of one slow method holds none of the server's permits.
    pub(in crate::engine) limits: Vec<ScopeLimit>,
}

/// What a call has taken so far. It is all given back on drop, unless the call [keeps](Self::keep) it.
#[derive(Default)]
struct Taken<'a> {
    tokens_from: &'a [ScopeLimit],
    permits_from: &'a [ScopeLimit],
}

impl Admission {
    /// The way in of a call that need not wait, with no lock and no allocation. After `true` the call
    /// must [leave](Self::leave). After `false` it has taken nothing, and may [enter](Self::enter).
    pub(in crate::engine) fn try_enter(&self) -> Result<bool, Status> {
        let mut taken = self.take_tokens()?;
        for (at, limit) in self.limits.iter().enumerate() {
            if !limit.try_acquire()? {
                return Ok(false);
            }
            taken.permits_from = &self.limits[..=at];
        }
        taken.keep();
        Ok(true)
    }

    /// Waits in each queue in turn. If it succeeds, the call must [leave](Self::leave).
    pub(in crate::engine) async fn enter(&self, runtime: &RuntimeHandle) -> Result<(), Status> {
        let mut taken = self.take_tokens()?;
        for (at, limit) in self.limits.iter().enumerate() {
            limit.acquire(runtime).await?;
            taken.permits_from = &self.limits[..=at];
        }
        taken.keep();
        Ok(())
    }

    pub(in crate::engine) fn leave(&self) {
        drop(Taken { tokens_from: &[], permits_from: &self.limits });
    }

    fn take_tokens(&self) -> Result<Taken<'_>, Status> {
        let mut taken = Taken::default();
        for (at, limit) in self.limits.iter().enumerate() {
            if let Some((rate, earnings)) = limit.settings.rate.zip(limit.earnings.as_ref())
                && !limit.limiter.spending.try_take(earnings, rt::now())
            {
                return Err(
                    limit.refuse(format_args!("is over its `rate` limit of {rate} calls a second"))
                );
            }
            taken.tokens_from = &self.limits[..=at];
        }
        Ok(taken)
    }
}

impl ScopeLimit {
    /// Takes a permit, if this scope has a concurrency limit. Returns `false` if the call must queue.
    #[inline]
    fn try_acquire(&self) -> Result<bool, Status> {
        match self.settings.concurrency.filter(|_| !self.limiter.permits.try_take()) {
            Some(limit) if self.settings.queue == 0 => {
                Err(self.refuse(format_args!("is at its `concurrency` limit of {limit}")))
            }
            full => Ok(full.is_none()),
        }
    }

    async fn acquire(&self, runtime: &RuntimeHandle) -> Result<(), Status> {
        if self.try_acquire()? {
            return Ok(());
        }
        let (limit, queue) = (self.settings.concurrency.unwrap_or_default(), self.settings.queue);
        let permit = self.limiter.permits.wait(queue).ok_or_else(|| {
            self.refuse(format_args!(
                "is at its `concurrency` limit of {limit}, and its `queue` of {queue} is full"
            ))
        })?;
        let timeout = self.settings.queue_timeout;
        let give_up_at = timeout.and_then(|timeout| rt::now().checked_add(timeout));
        before(give_up_at, runtime, permit).await.ok_or_else(|| {
            let waited = timeout.unwrap_or_default();
            self.refuse(format_args!("had no room within its `queue_timeout` of {waited:?}"))
        })
    }

    /// Counts a refusal, and words it as the scope's name and then `why`.
    #[cold]
    fn refuse(&self, why: std::fmt::Arguments<'_>) -> Status {
        // Relaxed: a statistic that orders nothing.
        self.limiter.refused.fetch_add(1, Ordering::Relaxed);
        let scope = Some(&*self.limiter.scope).filter(|scope| *scope != super::TOP);
        Status::resource_exhausted(format!("{} {why}", scope.unwrap_or("the server")))
    }
}

impl Taken<'_> {
    fn keep(&mut self) {
        (self.tokens_from, self.permits_from) = (&[], &[]);
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        for limit in self.tokens_from.iter().filter(|limit| limit.settings.rate.is_some()) {
            limit.limiter.spending.give_back();
        }
        // Widest first, so that a waiter which the narrowest admits finds room in the others.
        let limits = self.permits_from.iter().rev();
        for limit in limits.filter(|limit| limit.settings.concurrency.is_some()) {
            limit.limiter.permits.give_back();
        }
    }
}
