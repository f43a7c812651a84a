//! How a policy becomes the current generation.

use std::sync::{Arc, Weak};

use retune_core::cell::Refused;

use super::arm::Arm;
use super::limits::{self, Limiters};
use super::plan::Plans;
use super::statistics::CountersSlot;
use super::{Engine, Shared};
use crate::error::Error;
use crate::policy::{Declared, Policy, Valid};
use crate::rt::lock;

/// A policy that is not empty, and what follows from it for each method.
pub(super) struct Generation {
    pub(super) policy: Valid,
    pub(super) plans: Plans,
    pub(super) counters: CountersSlot,
    /// Lets updates see that calls still hold the generation. It is declared last, so that it
    /// outlives the interceptors.
    _alive: Arc<()>,
}

/// What updates keep between them.
#[derive(Default)]
pub(super) struct Updates {
    pub(super) limiters: Limiters,
    /// Every generation with a value that may still be alive, oldest first.
    generations: Vec<(u64, Weak<()>)>,
}

impl Updates {
    /// Brings the state that outlives generations into line with one that is sure to be published.
    pub(super) fn apply(
        &mut self,
        number: u64,
        policy: Valid,
        shared: &Shared,
    ) -> Option<Generation> {
        self.limiters.follow(&policy, None);
        if let Some(endpoints) = shared.endpoints() {
            endpoints.follow(&policy, None);
        }
        if policy.is_empty() {
            return None;
        }
        // Sweeping only a full list keeps an update's cost the same however many are held.
        if self.generations.len() == self.generations.capacity() {
            self.generations.retain(|(_, alive)| alive.strong_count() > 0);
            self.generations.reserve(self.generations.len());
        }
        let alive = Arc::new(());
        self.generations.push((number, Arc::downgrade(&alive)));
        let plans = Plans::new(&policy, &self.limiters, Arm::Stable);
        Some(Generation { policy, plans, counters: CountersSlot::new(), _alive: alive })
    }
}

impl Engine {
    pub(super) fn current(&self) -> (u64, Policy) {
        let current = self.cell.capture();
        let mut policy = current.get().map(|now| Policy::clone(&now.policy)).unwrap_or_default();
        policy.declared = Declared(Some(self.shared.methods.clone()));
        (current.number(), policy)
    }

    /// Publishes `policy` as the successor of generation `base`.
    pub(super) fn publish(&self, base: u64, policy: Policy) -> Result<u64, Error> {
        if self.cell.is_closed() {
            return Err(Error::Stopped);
        }
        let policy = self.shared.validate(policy)?;
        self.shared.warn_of_idle_retries(&policy);
        // `replaced` is dropped after the lock, so that no interceptor is dropped under it.
        let (replaced, mut updates);
        updates = lock(&self.updates);
        replaced = self.cell.capture();
        if self.cell.is_closed() || replaced.number() != base {
            drop(updates);
            let superseded = Error::Superseded { expected: base };
            return Err(if self.cell.is_closed() { Error::Stopped } else { superseded });
        }
        let generation = updates.apply(base + 1, policy, &self.shared);
        let published = self.cell.publish_if(base, generation);
        let changed = updates.limiters.take_changed();
        drop(updates);

        changed.iter().for_each(|limiter| limiter.admit_waiters());
        let number = published.map_err(|_: Refused| Error::Stopped)?;
        // Another update, or stop, may have got here first.
        self.latest.send_if_modified(|latest| {
            latest.as_mut().filter(|latest| **latest < number).map(|it| *it = number).is_some()
        });
        Ok(number)
    }

    /// Refuses every later update.
    pub(crate) fn close_updates(&self) {
        let updates = lock(&self.updates);
        self.cell.close();
        drop(updates);
        self.latest.send_replace(None);
    }

    pub(super) fn retired(&self) -> Vec<u64> {
        let current = self.generation();
        let is_held =
            |(number, alive): &&(u64, Weak<()>)| *number < current && alive.strong_count() > 0;
        lock(&self.updates).generations.iter().filter(is_held).map(|(number, _)| *number).collect()
    }
}

impl Shared {
    /// Makes every check that publication does.
    pub(crate) fn validate(&self, policy: Policy) -> Result<Valid, Error> {
        let policy = policy.validate_for(&self.methods)?;
        if !self.carrier.has_meter {
            policy.refuse_metrics()?;
        }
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
