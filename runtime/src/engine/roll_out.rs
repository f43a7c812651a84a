//! Starts a rollout, runs its judge, and ends it.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::generation::Split;
use super::publish::Successor;
use super::rollout::{LOOK_INTERVAL, RollbackReason, Trial, Verdict};
use super::{Control, Engine};
use crate::error::Error;
use crate::policy::{AnyPolicy, Policy, Rollout};
use crate::rt::{self, FallbackRuntime};

impl<P: AnyPolicy> Control<P> {
    /// Publishes `policy` as a *candidate*, which gets a share of the calls. It is rolled back as
    /// soon as its calls prove to fail more or to be slower, and is otherwise promoted after the
    /// last step. Until then, [`current`](Self::current) is still the stable policy.
    ///
    /// Any other update ends the rollout, and so does stop. Dropping the future does not.
    ///
    /// ```
    /// # use std::time::Duration;
    /// use retune::{Rollout, Verdict};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), retune::Error> {
    /// let control = retune::Channel::builder("http://127.0.0.1:50051").build()?.control();
    /// let mut policy = control.current().policy;
    /// policy.timeout = Some(Duration::from_secs(2));
    /// let verdict = control.roll_out(policy, Rollout::default())?;
    /// # control.promote()?;
    /// if let Verdict::RolledBack(reason) = verdict.await {
    ///     println!("the timeout is as it was: {reason}");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn roll_out(&self, policy: P, rollout: Rollout) -> Result<PendingVerdict, Error> {
        let trial = self.engine.roll_out(None, policy.into_stored(), rollout)?;
        Ok(PendingVerdict {
            generation: trial.generation,
            verdict: Box::pin(async move { trial.ended.wait().await.0.clone() }),
        })
    }

    /// Gives every call the running rollout's candidate, without waiting for its steps.
    pub fn promote(&self) -> Result<u64, Error> {
        self.engine.end_rollout(None, Verdict::Promoted)
    }

    /// Rolls the running rollout back.
    pub fn abort(&self) -> Result<u64, Error> {
        self.engine.end_rollout(None, Verdict::RolledBack(RollbackReason::Aborted))
    }
}

/// The [`Verdict`] of a rollout, once it has one. The rollout goes on if this is dropped.
pub struct PendingVerdict {
    generation: u64,
    verdict: BoxFuture<'static, Verdict>,
}

impl PendingVerdict {
    /// The candidate's number, as [`Call::generation`](crate::Call::generation) gives it.
    pub fn generation(&self) -> u64 {
        self.generation
    }
}

impl Future for PendingVerdict {
    type Output = Verdict;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Verdict> {
        self.verdict.as_mut().poll(cx)
    }
}

impl fmt::Debug for PendingVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingVerdict").field("generation", &self.generation).finish()
    }
}

impl Engine {
    /// Starts a rollout. With a `base`, it does so only if that is still the stable generation.
    pub(crate) fn roll_out(
        self: &Arc<Self>,
        base: Option<u64>,
        policy: Policy,
        rollout: Rollout,
    ) -> Result<Arc<Trial>, Error> {
        let trial = self.publish_candidate(base, policy, rollout)?;
        let task = JudgeTask { engine: Arc::downgrade(self), trial: Arc::clone(&trial) };
        self.shared.carrier.runtime.spawn(&FallbackRuntime::here(), task.run(rt::now()));
        Ok(trial)
    }

    /// Starts a rollout that has no judge yet.
    pub(crate) fn publish_candidate(
        &self,
        base: Option<u64>,
        policy: Policy,
        rollout: Rollout,
    ) -> Result<Arc<Trial>, Error> {
        let side = self.shared.side.name();
        let log_refusal = |error: &Error| tracing::warn!(side, %error, "rejected a rollout");
        let candidate =
            rollout.validate().and_then(|()| self.check(policy)).inspect_err(log_refusal)?;
        // The table is made here, so that no call has to.
        self.shared.readers.method_names();
        let mut started = None;
        let generation = self.commit(|current| {
            base.map_or(Ok(()), |base| current.require_stable(base))?;
            let trial = Trial::new(current.next_number(), candidate.label.clone(), rollout.clone());
            let trial = Arc::clone(started.insert(Arc::new(trial)));
            Ok(Successor::Rollout { candidate: candidate.clone(), trial })
        })?;
        tracing::info!(side, generation, policy = ?*candidate, ?rollout, "started a rollout");
        Ok(started.expect("the commit has made it"))
    }

    /// Ends the rollout of `trial`, or whichever is running, and publishes its winner.
    pub(crate) fn end_rollout(
        &self,
        trial: Option<&Trial>,
        verdict: Verdict,
    ) -> Result<u64, Error> {
        self.commit(|current| {
            let is_meant =
                |it: &&Split| trial.is_none_or(|own| own.generation == it.trial.generation);
            current.split().filter(is_meant).ok_or(Error::NoRollout)?;
            Ok(Successor::Winner(verdict))
        })
    }

    /// Ends any rollout, and refuses every later update.
    pub(crate) fn close_updates(&self) {
        while !self.close_unless_split() {
            _ = self.end_rollout(None, Verdict::Superseded);
        }
    }
}

/// It keeps no engine alive. If it is dropped before a verdict, it leaves no candidate unjudged.
struct JudgeTask {
    engine: Weak<Engine>,
    trial: Arc<Trial>,
}

impl JudgeTask {
    async fn run(self, began: rt::Instant) {
        while rt::timeout(LOOK_INTERVAL, self.trial.ended.wait()).await.is_err() {
            let Some(engine) = self.engine.upgrade() else { return };
            let names = engine.shared.readers.method_names();
            if let Some(verdict) = self.trial.look(rt::now() - began, names) {
                _ = engine.end_rollout(Some(&self.trial), verdict);
                return;
            }
        }
    }
}

impl Drop for JudgeTask {
    fn drop(&mut self) {
        let unjudged = Verdict::RolledBack(RollbackReason::NoRuntime);
        match self.engine.upgrade() {
            Some(engine) => _ = engine.end_rollout(Some(&self.trial), unjudged),
            None => _ = self.trial.ended.set((Verdict::Superseded, self.trial.generation)),
        }
    }
}
