//! A server's limits. The counts belong to a *limiter*, which outlives generations.

mod admission;
mod permits;
mod rate;
pub(crate) mod report;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

pub(super) use self::admission::{Admission, QueuePosition};
use self::permits::Permits;
use self::rate::{Earnings, Spending};
use self::report::LimitReport;
use super::CarrierInfo;
use super::arm::Arm;
use crate::error::Error;
use crate::policy::{Limits, Policy};
use crate::rt;
use crate::rt::atomic::{AtomicU64, Ordering};

/// The scope of the limits that are in no rule.
pub(super) const TOP: &str = "*";

/// The counts of one scope: the top, or a rule.
pub(super) struct Limiter {
    scope: Arc<str>,
    permits: Permits,
    spending: Spending,
    refused: AtomicU64,
}

impl Limiter {
    pub(super) fn admit_waiters(&self) {
        self.permits.admit_waiters();
    }

    fn refused(&self) -> u64 {
        // Relaxed: a statistic that orders nothing.
        self.refused.load(Ordering::Relaxed)
    }
}

/// A limiter, with one generation's settings for it.
#[derive(Clone)]
pub(super) struct ScopeLimit {
    limiter: Arc<Limiter>,
    settings: Limits,
    /// Tokens go on being earned while a generation has no rate, in case a later one has.
    earnings: Option<Earnings>,
}

impl ScopeLimit {
    fn burst(&self) -> Option<u32> {
        self.settings.burst.or_else(|| Some(self.settings.rate?.ceil() as u32))
    }

    fn debt(&self) -> f64 {
        self.earnings.map_or(0.0, |earnings| self.limiter.spending.debt(&earnings, rt::now()))
    }

    /// Whether forgetting it would forget a running call, a spent token or a refusal.
    fn is_in_use(&self) -> bool {
        !self.settings.is_none()
            || Arc::strong_count(&self.limiter) > 1
            || self.debt() > 0.0
            || self.limiter.refused() > 0
    }
}

#[cfg(feature = "opentelemetry")]
impl super::Engine {
    /// How many calls each scope has refused, even if its limits have been lifted since.
    pub(crate) fn refusals(&self) -> Vec<(Arc<str>, u64)> {
        let count =
            |(scope, limit): (&Arc<str>, &ScopeLimit)| (Arc::clone(scope), limit.limiter.refused());
        rt::lock(&self.updates).limiters.by_scope.iter().map(count).collect()
    }
}

/// Refuses limits that this carrier cannot apply.
pub(super) fn check_carrier(_policy: &Policy, _carrier: &CarrierInfo) -> Result<(), Error> {
    Ok(())
}

/// Every scope's limiter, with the latest settings.
#[derive(Default)]
pub(super) struct Limiters {
    by_scope: BTreeMap<Arc<str>, ScopeLimit>,
    changed: Vec<Arc<Limiter>>,
}

impl Limiters {
    /// Gives each scope the settings of `policy`, and keeps its counts.
    pub(super) fn follow(&mut self, policy: &Policy, _candidate: Option<&Policy>) {
        let rules = policy.methods.iter().map(|(pattern, rule)| (pattern.as_str(), rule.limits));
        let wanted = rules.chain([(TOP, policy.limits)]).filter(|(_, limits)| !limits.is_none());
        let wanted: BTreeMap<_, _> = wanted.collect();
        for scope in wanted.keys().map(|scope| Arc::<str>::from(*scope)) {
            self.by_scope.entry(scope).or_insert_with_key(|scope| {
                let (permits, spending, refused) = Default::default();
                let limiter = Limiter { scope: Arc::clone(scope), permits, spending, refused };
                ScopeLimit {
                    limiter: Arc::new(limiter),
                    settings: Limits::default(),
                    earnings: None,
                }
            });
        }
        for (scope, limit) in &mut self.by_scope {
            let settings = wanted.get(&**scope).copied().unwrap_or_default();
            if mem::replace(&mut limit.settings, settings).concurrency != settings.concurrency {
                limit.limiter.permits.set_limit(settings.concurrency);
                self.changed.push(Arc::clone(&limit.limiter));
            }
            if let Some((rate, burst)) = settings.rate.zip(limit.burst()) {
                let spending = &limit.limiter.spending;
                limit.earnings =
                    Some(Earnings::new(limit.earnings, rate, burst, spending, rt::now()));
            }
        }
        self.by_scope.retain(|_, limit| limit.is_in_use());
    }

    /// The limiters whose waiters may have room now. Waking those must wait until the update has
    /// released its lock.
    pub(super) fn take_changed(&mut self) -> Vec<Arc<Limiter>> {
        mem::take(&mut self.changed)
    }

    pub(super) fn get(&self, scope: &str, _arm: Arm) -> Option<ScopeLimit> {
        self.by_scope.get(scope).filter(|limit| !limit.settings.is_none()).cloned()
    }

    pub(super) fn report(&self) -> Vec<LimitReport> {
        let report = |limit: &ScopeLimit| {
            let (ScopeLimit { limiter, settings, .. }, usage) =
                (limit, limit.limiter.permits.usage());
            LimitReport {
                scope: limiter.scope.to_string(),
                concurrency: settings.concurrency,
                running: usage.0,
                waiting: usage.1,
                rate: settings.rate,
                tokens: limit.burst().map(|burst| (f64::from(burst) - limit.debt()).max(0.0)),
                refused: limiter.refused(),
            }
        };
        self.by_scope.values().filter(|limit| !limit.settings.is_none()).map(report).collect()
    }
}
