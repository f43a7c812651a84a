//! Takes one call past all the limits of its plan, or past none.

use tonic::Status;

use super::ScopeLimit;
use crate::engine::before;
use crate::rt::atomic::Ordering;
use crate::rt::{self, Instant, RuntimeHandle};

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

/// Where a call waits. It has its tokens, and the permits of the limits before this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) struct QueuePosition {
    limit: u8,
    arrival: u64,
}

impl Admission {
    /// Takes the call as far as it can go without waiting. If that is past every limit, it takes no
    /// lock, and the call must [leave](Self::leave). Otherwise the call is in a queue, and must
    /// [wait](Self::wait) or [give up](Self::give_up).
    pub(in crate::engine) fn enter(&self) -> Result<Option<QueuePosition>, Status> {
        let mut taken = self.take_tokens()?;
        let position = self.take_permits(&mut taken)?;
        taken.keep();
        Ok(position)
    }

    /// Waits in the queue that the call joined `since` then, and in any after it. If it succeeds, the
    /// call must [leave](Self::leave).
    pub(in crate::engine) async fn wait(
        &self,
        mut position: QueuePosition,
        mut since: Instant,
        runtime: &RuntimeHandle,
    ) -> Result<(), Status> {
        let mut taken = self.taken_before(position);
        loop {
            let (at, limit) =
                (usize::from(position.limit), &self.limits[usize::from(position.limit)]);
            let timeout = limit.settings.queue_timeout;
            let give_up_at = timeout.and_then(|timeout| since.checked_add(timeout));
            let permit = limit.limiter.permits.wait(position.arrival);
            // A call that has its permit may still have waited too long for a thread.
            let is_late = give_up_at.is_some_and(|at| rt::now() > at);
            if is_late || before(give_up_at, runtime, permit).await.is_none() {
                let waited = timeout.unwrap_or_default();
                let why = format_args!("had no room within its `queue_timeout` of {waited:?}");
                return Err(limit.refuse(why));
            }
            taken.permits_from = &self.limits[..=at];
            let Some(next) = self.take_permits(&mut taken)? else { break };
            (position, since) = (next, rt::now());
        }
        taken.keep();
        Ok(())
    }

    /// For a call that has ended before it could wait.
    pub(in crate::engine) fn give_up(&self, position: QueuePosition) {
        let _taken = self.taken_before(position);
        drop(self.limits[usize::from(position.limit)].limiter.permits.wait(position.arrival));
    }

    pub(in crate::engine) fn leave(&self) {
        drop(Taken { tokens_from: &[], permits_from: &self.limits });
    }

    fn taken_before(&self, position: QueuePosition) -> Taken<'_> {
        Taken { tokens_from: &self.limits, permits_from: &self.limits[..position.limit.into()] }
    }

    /// Takes the permits that follow those in `taken`, as far as the first queue.
    #[inline]
    fn take_permits<'a>(&'a self, taken: &mut Taken<'a>) -> Result<Option<QueuePosition>, Status> {
        for (at, limit) in self.limits.iter().enumerate().skip(taken.permits_from.len()) {
            if let Some(arrival) = limit.take_or_join()? {
                return Ok(Some(QueuePosition { limit: at as u8, arrival }));
            }
            taken.permits_from = &self.limits[..=at];
        }
        Ok(None)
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
    /// Takes a permit, if this scope has a concurrency limit, or else joins its queue.
    #[inline]
    fn take_or_join(&self) -> Result<Option<u64>, Status> {
        let (permits, queue) = (&self.limiter.permits, self.settings.queue);
        let Some(limit) = self.settings.concurrency.filter(|_| !permits.try_take()) else {
            return Ok(None);
        };
        if queue == 0 {
            return Err(self.refuse(format_args!("is at its `concurrency` limit of {limit}")));
        }
        permits.join(queue).map(Some).ok_or_else(|| {
            self.refuse(format_args!(
                "is at its `concurrency` limit of {limit}, and its `queue` of {queue} is full"
            ))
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
