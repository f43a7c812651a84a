//! How a policy becomes the current generation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use retune_core::cell::{Cell, Refused};
use retune_core::lanes::Lanes;

use super::arm::Arm;
use super::generation::{Captured, Generation, Role, Split};
use super::limits::{self, Limiters};
use super::plan::Plans;
use super::rollout::{RolloutReport, Trial, Verdict};
use super::statistics::CountersSlot;
use super::{Engine, Shared};
use crate::error::Error;
use crate::policy::{Declared, Policy, Valid};
use crate::rt::{self, lock};

/// What an update publishes. Each ends the rollout that is running, if there is one.
pub(super) enum Successor {
    Policy(Valid),
    /// A candidate, beside the stable policy.
    Rollout {
        candidate: Valid,
        trial: Arc<Trial>,
    },
    /// The policy that this verdict leaves in force.
    Winner(Verdict),
}

impl Successor {
    /// The generations whose policy is not the one that it puts in force after `current`.
    fn outdates(&self, current: &Captured) -> Option<Range<u64>> {
        let (stable, next) = (current.number(), current.next_number());
        match self {
            Self::Policy(_) => Some(0..next),
            Self::Rollout { .. } => None,
            Self::Winner(Verdict::Promoted) => Some(0..next - 1),
            Self::Winner(_) => Some(stable + 1..next),
        }
    }
}

/// What updates keep between them.
#[derive(Default)]
pub(super) struct Updates {
    pub(super) limiters: Limiters,
    /// Every generation with a value that may still be alive.
    generations: Vec<(u64, Weak<()>)>,
    /// The last rollout that has ended.
    pub(super) last_rollout: Option<RolloutReport>,
    /// How many rollouts have had each verdict.
    pub(super) verdicts: BTreeMap<&'static str, u64>,
}

impl Updates {
    /// Makes the generation of a policy that is sure to be published.
    pub(super) fn only(
        &mut self,
        number: u64,
        policy: Valid,
        shared: &Shared,
    ) -> Option<Generation> {
        self.follow(&policy, None, shared);
        (!policy.is_empty()).then(|| self.make(number, policy, Arm::Stable, Role::Only))
    }

    /// Makes the generation that stands for a rollout which is sure to start.
    fn split(
        &mut self,
        (number, stable): (u64, Valid),
        candidate: Valid,
        trial: Arc<Trial>,
        shared: &Shared,
    ) -> Generation {
        self.follow(&stable, Some(&candidate), shared);
        let arms =
            [(number, stable.clone(), Arm::Stable), (trial.generation, candidate, Arm::Candidate)];
        let arms = arms.map(|(number, policy, arm)| {
            let generation = self.make(number, policy, arm, Role::Arm(Arc::clone(&trial)));
            Cell::new(Lanes::at_least(rt::lanes()), Some(generation))
        });
        let role = Role::Split(Box::new(Split { trial, arms }));
        let (plans, counters, _alive) = Default::default();
        Generation { number, policy: stable, plans, counters, role, _alive }
    }

    /// Brings the state that outlives generations into line with the policies that calls will get.
    fn follow(&mut self, stable: &Policy, candidate: Option<&Policy>, shared: &Shared) {
        self.limiters.follow(stable, candidate);
        if let Some(endpoints) = shared.endpoints() {
            endpoints.follow(stable, candidate);
        }
    }

    fn make(&mut self, number: u64, policy: Valid, arm: Arm, role: Role) -> Generation {
        // Sweeping only a full list keeps an update's cost the same however many are held.
        if self.generations.len() == self.generations.capacity() {
            self.generations.retain(|(_, alive)| alive.strong_count() > 0);
            self.generations.reserve(self.generations.len());
        }
        let alive = Arc::new(());
        self.generations.push((number, Arc::downgrade(&alive)));
        let plans = Plans::new(&policy, &self.limiters, arm);
        Generation { number, policy, plans, counters: CountersSlot::new(), role, _alive: alive }
    }

    /// Makes what follows `current` in the cell. Also returns the verdict for `current`'s rollout.
    fn succeed(
        &mut self,
        current: &Captured,
        successor: Successor,
        shared: &Shared,
    ) -> (Option<Generation>, Verdict) {
        let number = current.next_number();
        let policy_of = |it: &Captured| it.get().map_or_else(Valid::empty, |it| it.policy.clone());
        match successor {
            Successor::Policy(policy) => (self.only(number, policy, shared), Verdict::Superseded),
            Successor::Rollout { candidate, trial } => {
                let stable = (current.number(), policy_of(current));
                (Some(self.split(stable, candidate, trial, shared)), Verdict::Superseded)
            }
            Successor::Winner(verdict) => {
                let promoted = current.split().filter(|_| verdict == Verdict::Promoted);
                let candidate = promoted.map(|split| split.capture(Arm::Candidate));
                let winner = policy_of(candidate.as_ref().unwrap_or(current));
                (self.only(number, winner, shared), verdict)
            }
        }
    }
}

impl Engine {
    #[inline]
    pub(super) fn capture(&self) -> Captured {
        Captured(self.cell.capture())
    }

    /// The stable policy and its number.
    pub(super) fn current(&self) -> (u64, Policy) {
        let current = self.capture();
        let mut policy = current.get().map(|now| Policy::clone(&now.policy)).unwrap_or_default();
        policy.declared = Declared(Some(self.shared.methods.clone()));
        (current.number(), policy)
    }

    /// Publishes `policy` as the successor of generation `base`.
    pub(super) fn publish(&self, base: u64, policy: Policy) -> Result<u64, Error> {
        let mut policy = Some(self.check(policy)?);
        // If it is refused, it stays here, so that its interceptors are not dropped under the lock.
        self.commit(|current| {
            current.require_stable(base)?;
            Ok(Successor::Policy(policy.take().expect("a commit asks once")))
        })
    }

    pub(super) fn check(&self, policy: Policy) -> Result<Valid, Error> {
        if self.cell.is_closed() {
            return Err(Error::Stopped);
        }
        self.shared.validate(policy).inspect(|policy| self.shared.warn_of_idle_retries(policy))
    }

    /// Publishes what `choose` makes of the current generation. That runs under the updates' lock.
    pub(super) fn commit(
        &self,
        choose: impl FnOnce(&Captured) -> Result<Successor, Error>,
    ) -> Result<u64, Error> {
        // `replaced` is dropped after the lock, so that no interceptor is dropped under it.
        let (replaced, mut updates);
        updates = lock(&self.updates);
        replaced = self.capture();
        if self.cell.is_closed() {
            return Err(Error::Stopped);
        }
        let successor = choose(&replaced)?;
        let outdated = successor.outdates(&replaced);
        let (generation, verdict) = updates.succeed(&replaced, successor, &self.shared);
        let end_within = generation.as_ref().and_then(|it| it.policy.end_older_calls);
        let published = self.cell.publish(generation);
        if let Some((generations, within)) = outdated.zip(end_within) {
            self.shared.older_calls.end(generations, within);
        }
        let ended = replaced.split().map(|split| &split.trial);
        if let Some(trial) = ended {
            updates.last_rollout = Some(trial.report(Some(verdict.clone())));
            *updates.verdicts.entry(verdict.name()).or_default() += 1;
        }
        let changed = updates.limiters.take_changed();
        drop(updates);

        changed.iter().for_each(|limiter| limiter.admit_waiters());
        let number = published.map_err(|_: Refused| Error::Stopped)?;
        if let Some(trial) = ended {
            self.announce(trial, verdict, number);
        }
        // Another update, or stop, may have got here first.
        self.latest.send_if_modified(|latest| {
            latest.as_mut().filter(|latest| **latest < number).map(|it| *it = number).is_some()
        });
        Ok(number)
    }

    fn announce(&self, trial: &Trial, verdict: Verdict, generation: u64) {
        let (side, candidate) = (self.shared.side.name(), trial.generation);
        if matches!(verdict, Verdict::RolledBack(_)) {
            tracing::warn!(side, candidate, generation, %verdict, "a rollout has ended");
        } else {
            tracing::info!(side, candidate, generation, %verdict, "a rollout has ended");
        }
        let is_first = trial.ended.set((verdict, generation)).is_ok();
        debug_assert!(is_first, "a rollout has one verdict");
    }

    /// Refuses every later update, unless a rollout is running. Returns whether it has done so.
    pub(super) fn close_unless_split(&self) -> bool {
        let updates = lock(&self.updates);
        if self.capture().split().is_some() {
            return false;
        }
        self.cell.close();
        drop(updates);
        self.latest.send_replace(None);
        true
    }

    pub(super) fn retired(&self) -> Vec<u64> {
        let current = self.capture();
        let running = [current.number(), current.next_number() - 1];
        let is_held = |(number, alive): &&(u64, Weak<()>)| {
            *number < running[1] && *number != running[0] && alive.strong_count() > 0
        };
        let updates = lock(&self.updates);
        let held = updates.generations.iter().filter(is_held).map(|(number, _)| *number);
        Vec::from_iter(BTreeSet::from_iter(held))
    }

    /// The rollout that is running, or else the last one.
    pub(crate) fn rollout(&self) -> Option<RolloutReport> {
        let running = self.capture().split().map(|split| split.trial.report(None));
        running.or_else(|| lock(&self.updates).last_rollout.clone())
    }

    #[cfg(feature = "opentelemetry")]
    pub(crate) fn verdicts(&self) -> BTreeMap<&'static str, u64> {
        lock(&self.updates).verdicts.clone()
    }
}

impl Shared {
    /// Makes every check that publication does.
    pub(crate) fn validate(&self, policy: Policy) -> Result<Valid, Error> {
        let policy = policy.validate_for(&self.methods)?;
        if !self.carrier.has_meter {
            policy.refuse_metrics()?;
        }
        policy.check_keys_for(self.side)?;
        limits::check_carrier(&policy, &self.carrier)?;
        Ok(policy)
    }

    pub(super) fn warn_of_idle_retries(&self, policy: &Policy) {
        for scope in policy.idle_retries(&self.methods) {
            tracing::warn!(
                scope,
                "retry is on, but no method there is declared idempotent and unary"
            );
        }
    }
}
