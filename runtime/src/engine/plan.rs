//! Everything that a generation says about one method, worked out at publication.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::limits::{Admission, Limiters, ScopeLimit, TOP};
use super::timeouts::{Timeout, Timeouts};
use crate::interceptor::Erased;
use crate::policy::{
    HEALTH_SERVICE, Pattern, Policy, Retry, Rule, Steering, service_pattern, split_path,
};
use crate::rt::RuntimeHandle;

#[derive(Clone)]
pub(crate) struct Plan {
    /// The admission, if there is one, and then the interceptors.
    pub(super) stages: Vec<Arc<dyn Erased>>,
    pub(crate) attempt_stages: Vec<Arc<dyn Erased>>,
    pub(super) admission: Option<Arc<Admission>>,
    pub(super) retry: Retry,
    pub(crate) headers_commit_calls: bool,
    pub(super) timeouts: Timeouts,
    pub(crate) steering: Steering,
}

pub(super) static EMPTY: Plan = Plan {
    stages: Vec::new(),
    attempt_stages: Vec::new(),
    admission: None,
    retry: Retry::Disabled,
    headers_commit_calls: false,
    timeouts: Timeouts { default: None, max: None },
    steering: Steering {
        balancer: None,
        breaker: None,
        wait_for_ready: None,
        checks_health: false,
    },
};

impl Plan {
    #[inline]
    pub(crate) fn has_interceptors(&self) -> bool {
        self.stages.len() > usize::from(self.admission.is_some()) || !self.attempt_stages.is_empty()
    }

    fn top(policy: &Policy) -> Self {
        let (default, max) = (policy.timeout, policy.max_timeout);
        Self {
            stages: policy.interceptors.stages().to_vec(),
            attempt_stages: policy.attempt_interceptors.stages().to_vec(),
            admission: None,
            retry: policy.retry.clone(),
            headers_commit_calls: policy.headers_commit_calls,
            timeouts: Timeouts {
                default: Timeout::new(default, false),
                max: Timeout::new(max, policy.max_timeout_covers_streams),
            },
            steering: Steering {
                balancer: policy.balancer,
                breaker: policy.breaker,
                wait_for_ready: policy.wait_for_ready,
                checks_health: policy.health_check.is_some(),
            },
        }
    }

    fn narrow(&mut self, rule: &Rule, names_the_method: bool) {
        self.stages.extend_from_slice(rule.interceptors.stages());
        self.attempt_stages.extend_from_slice(rule.attempt_interceptors.stages());
        if let Some(retry) = &rule.retry {
            self.retry = retry.clone();
        }
        if let Some(default) = rule.timeout {
            self.timeouts.default = Timeout::new(default, names_the_method);
        }
        if let Some(max) = rule.max_timeout {
            self.timeouts.max =
                Timeout::new(max, names_the_method || rule.max_timeout_covers_streams);
        }
        self.steering.wait_for_ready = rule.wait_for_ready.or(self.steering.wait_for_ready);
    }

    fn limited(mut self, narrowest_first: Vec<ScopeLimit>, runtime: &Arc<RuntimeHandle>) -> Self {
        if !narrowest_first.is_empty() {
            let admission = Arc::new(Admission::new(narrowest_first, runtime));
            self.stages.insert(0, admission.clone());
            self.admission = Some(admission);
        }
        self
    }
}

/// A generation's plans: the top's first, then one for each rule.
pub(super) struct Plans {
    pub(super) all: Vec<Plan>,
    /// A fast hash is safe here, since peers only look keys up and never add one.
    by_method: FxHashMap<Box<str>, u32>,
    by_service: FxHashMap<Box<str>, u32>,
}

impl Plans {
    pub(super) fn new(policy: &Policy, limiters: &Limiters, runtime: &Arc<RuntimeHandle>) -> Self {
        let top = Plan::top(policy).limited(limiters.get(TOP).into_iter().collect(), runtime);
        let (by_method, by_service) = Default::default();
        let mut plans = Self { all: vec![top], by_method, by_service };
        // The top's limits spare the health service, so that needs a plan of its own.
        let health = (!policy.limits.is_none()).then(|| service_pattern(HEALTH_SERVICE));
        for key in policy.methods.keys().chain(&health) {
            let Some(pattern) = Pattern::parse(key) else { continue };
            let (service, index) = (pattern.service(), plans.all.len() as u32);
            let (service_key, mut plan) = (service_pattern(service), Plan::top(policy));
            let mut scopes = vec![service_key.as_str()];
            policy.methods.get(&service_key).inspect(|rule| plan.narrow(rule, false));
            if let Pattern::Method { .. } = pattern {
                plan.narrow(&policy.methods[key], true);
                scopes.insert(0, key);
                plans.by_method.insert(key.as_str().into(), index);
            } else {
                plans.by_service.insert(service.into(), index);
            }
            scopes.extend((service != HEALTH_SERVICE).then_some(TOP));
            let limits = scopes.into_iter().filter_map(|scope| limiters.get(scope));
            plans.all.push(plan.limited(limits.collect(), runtime));
        }
        plans
    }

    #[inline]
    pub(super) fn find(&self, path: &str) -> u32 {
        if self.all.len() == 1 {
            return 0;
        }
        let by_service = || self.by_service.get(split_path(path)?.0);
        self.by_method.get(path).or_else(by_service).copied().unwrap_or(0)
    }
}
