//! The limits of a server or a channel. The counts belong to a *limiter*, which outlives generations.
//!
//! | For | Read |
//! |---|---|
//! | A call's way through all its limits, and through one | `admission`, `scope` |
//! | Concurrency, and the order in which waiters get their turn | `permits`, `queue` |
//! | Rates | `rate` |
//! | Keys | `key_source`, `keys`, `key_table` |
//! | `concurrency = "auto"` | `auto` |

mod admission;
mod auto;
mod key_source;
mod key_table;
mod keys;
mod permits;
mod queue;
mod rate;
mod refusal;
pub(crate) mod report;
mod scope;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

pub(super) use self::admission::{Admission, Progress};
pub(super) use self::auto::Run;
pub(crate) use self::key_source::KeyParts;
use self::key_source::KeySource;
use self::permits::{LEARNT, NO_LIMIT};
use self::rate::{Buckets, Rate};
use self::report::LimitReport;
use self::scope::{Counted, Keying, Limiter};
pub(super) use self::scope::{ScopeLimit, TOP};
use super::CarrierInfo;
use super::arm::Arm;
use crate::error::{Error, require};
use crate::policy::{KeyedLimits, LimitKey, Limits, Policy};
use crate::rt;

impl Arm {
    fn other(self) -> Self {
        if self == Self::Stable { Self::Candidate } else { Self::Stable }
    }
}

#[cfg(feature = "opentelemetry")]
impl super::Engine {
    /// How many calls each scope has refused, even if its limits have been lifted since.
    pub(crate) fn refusals(&self) -> Vec<(Arc<str>, u64)> {
        let count =
            |(name, scope): (&Arc<str>, &Scope)| (Arc::clone(name), scope.limiter.refused());
        rt::lock(&self.updates).limiters.by_scope.iter().map(count).collect()
    }
}

/// Refuses limits that this carrier cannot apply.
pub(super) fn check_carrier(policy: &Policy, carrier: &CarrierInfo) -> Result<(), Error> {
    let lacks_certificates = carrier.lacks_client_certificates || !cfg!(feature = "tls");
    policy.check_keys(|key| {
        let allowed = "one that the server has";
        let is_met = !lacks_certificates || *key != LimitKey::PeerIdentity;
        require(
            is_met,
            "key",
            allowed,
            format_args!("`peer-identity`, and it asks no client for a certificate"),
        )
    })
}

/// Every scope's limiter, with the latest settings.
#[derive(Default)]
pub(super) struct Limiters {
    by_scope: BTreeMap<Arc<str>, Scope>,
    changed: Vec<Arc<Limiter>>,
}

/// A limiter, and each arm's latest settings for it. With no rollout, the candidate has none.
struct Scope {
    limiter: Arc<Limiter>,
    settings: [Limits; 2],
    keyed: Arc<[Option<KeyedLimits>; 2]>,
    buckets: Buckets,
    permit_limits: [u32; 2],
}

impl Limiters {
    /// Gives each scope the settings of the running policies, and keeps its counts.
    pub(super) fn follow(&mut self, stable: &Policy, candidate: Option<&Policy>) {
        let wanted = [Some(stable), candidate].map(|it| it.map(scopes).unwrap_or_default());
        for name in wanted.iter().flat_map(BTreeMap::keys) {
            self.by_scope.entry(Arc::from(*name)).or_insert_with_key(Scope::new);
        }
        for (name, scope) in &mut self.by_scope {
            let wanted = wanted.each_ref().map(|it| it.get(&**name).copied().unwrap_or_default());
            scope.settings = wanted.map(|(limits, _)| limits);
            scope.keyed = Arc::new(wanted.map(|(_, keyed)| keyed.cloned()));
            let rates = scope.settings.map(|it| Rate::new(it.rate, it.burst));
            scope.buckets.follow(rates, &scope.limiter.spent, rt::now());
            // A past candidate's calls that still wait obey the stable limit, as all older calls do.
            let arms = [0, usize::from(candidate.is_some())].map(|arm| scope.settings[arm]);
            let limits = arms.map(|it| if it.is_auto() { Some(LEARNT) } else { it.concurrency });
            let limits = limits.map(|limit| limit.unwrap_or(NO_LIMIT));
            if mem::replace(&mut scope.permit_limits, limits) != limits {
                scope.limiter.permits.set_limits(limits);
                self.changed.push(Arc::clone(&scope.limiter));
            }
        }
        self.by_scope.retain(|_, scope| scope.is_in_use());
    }

    /// The limiters whose waiters may have room now. Waking those must wait until the update has
    /// released its lock.
    pub(super) fn take_changed(&mut self) -> Vec<Arc<Limiter>> {
        mem::take(&mut self.changed)
    }

    /// The scopes that either arm limits. Each arm's calls are counted in all of them.
    pub(super) fn scopes(&self) -> impl Iterator<Item = &str> {
        self.by_scope.iter().filter(|(_, scope)| scope.is_set()).map(|(name, _)| &**name)
    }

    /// What a call of `arm` must pass in one scope.
    pub(super) fn get(&self, scope: &str, arm: Arm) -> Vec<ScopeLimit> {
        let scope = self.by_scope.get(scope).filter(|scope| scope.is_set());
        scope.map(|scope| scope.limits(arm)).unwrap_or_default()
    }

    pub(super) fn report(&self) -> Vec<LimitReport> {
        self.by_scope.values().filter(|scope| scope.is_set()).map(Scope::report).collect()
    }
}

/// The scopes that `policy` limits.
fn scopes(policy: &Policy) -> BTreeMap<&str, (Limits, Option<&KeyedLimits>)> {
    let rules = policy.methods.iter();
    let rules = rules.map(|(name, it)| (name.as_str(), (it.limits, it.keyed_limits.as_ref())));
    let all = rules.chain([(TOP, (policy.limits, policy.keyed_limits.as_ref()))]);
    all.filter(|(_, (limits, keyed))| keyed.is_some() || !limits.is_none() && !limits.is_exempt())
        .collect()
}

impl Scope {
    fn new(name: &Arc<str>) -> Self {
        let (limiter, (settings, keyed, buckets)) =
            (Arc::new(Limiter::new(Arc::clone(name))), Default::default());
        Self { limiter, settings, keyed, buckets, permit_limits: [NO_LIMIT; 2] }
    }

    fn is_set(&self) -> bool {
        self.settings.iter().any(|it| !it.is_none()) || self.keyed.iter().any(Option::is_some)
    }

    /// Whether forgetting it would forget a running call, a spent token or a refusal.
    fn is_in_use(&self) -> bool {
        self.is_set()
            || Arc::strong_count(&self.limiter) > 1
            || self.buckets.has_debt(&self.limiter.spent, rt::now())
            || self.limiter.keys.len() > 0
            || self.limiter.refused() > 0
    }

    fn limits(&self, arm: Arm) -> Vec<ScopeLimit> {
        let (own, other) = (arm as usize, arm.other() as usize);
        let counting = [own, other].map(|arm| self.settings[arm]);
        let counted = match counting.iter().find(|it| it.concurrency.is_some()) {
            Some(limits) if limits.is_auto() => Counted::ToHeaders,
            Some(_) => Counted::ToEnd,
            None => Counted::Never,
        };
        let keying = |keyed: &KeyedLimits, only_counts| {
            let (source, settings) = (KeySource::new(&keyed.key), Arc::clone(&self.keyed));
            Arc::new(Keying { source, settings, only_counts })
        };
        let limit = ScopeLimit {
            limiter: Arc::clone(&self.limiter),
            arm,
            settings: self.settings[own],
            buckets: self.buckets,
            counted,
            is_timed: self.settings.iter().any(Limits::is_auto),
            keying: self.keyed[own].as_ref().map(|keyed| keying(keyed, false)),
        };
        let by_key = self.keyed[other].as_ref().filter(|_| limit.keying.is_none()).map(|keyed| {
            let (settings, buckets, is_timed) = Default::default();
            let keying = Some(keying(keyed, true));
            ScopeLimit { settings, buckets, is_timed, keying, ..limit.clone() }
        });
        [limit].into_iter().chain(by_key).collect()
    }

    fn report(&self) -> LimitReport {
        let Self { limiter, settings: [settings, _], buckets, .. } = self;
        let ((running, waiting), now) = (limiter.permits.usage(), rt::now());
        let debt = buckets.debt(Arm::Stable, &limiter.spent, now);
        let is_keyed = self.keyed.iter().any(Option::is_some);
        LimitReport {
            scope: limiter.scope.to_string(),
            concurrency: Some(limiter.permits.limit(Arm::Stable)).filter(|it| *it != NO_LIMIT),
            is_auto: settings.is_auto(),
            running,
            waiting,
            rate: settings.rate,
            tokens: buckets.rate(Arm::Stable).map(|it| (f64::from(it.burst) - debt).max(0.0)),
            refused: limiter.refused(),
            keys: limiter.keys.len(),
            busiest_keys: if is_keyed { limiter.keys.busiest(now) } else { Vec::new() },
        }
    }
}
