//! Everything that a generation says about one method, worked out at publication.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use retune_core::throttle::Throttle;
use rustc_hash::FxHashMap;

use super::arm::Arm;
use super::limits::{Admission, Limiters, TOP};
use super::timeouts::{Timeout, Timeouts};
use crate::interceptor::DynInterceptor;
use crate::policy::{
    HEALTH_SERVICE, Pattern, PickOptions, Policy, Retry, Rule, TelemetryLevel, service_pattern,
    split_path,
};

#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) interceptors: Vec<Arc<dyn DynInterceptor>>,
    pub(crate) attempt_interceptors: Vec<Arc<dyn DynInterceptor>>,
    /// It has interceptors, and they all only look at a call's start.
    pub(crate) is_start_only: bool,
    /// `None` if no limit applies.
    pub(super) admission: Option<Admission>,
    /// The throttle that a success refills: that of its own retry, or else the generation's first.
    pub(super) throttle: Option<Throttle>,
    pub(super) retry: Retry,
    pub(crate) headers_commit_calls: bool,
    pub(super) timeouts: Timeouts,
    pub(crate) pick_options: PickOptions,
    pub(crate) telemetry: Option<TelemetryLevel>,
}

pub(super) static EMPTY: Plan = Plan {
    interceptors: Vec::new(),
    attempt_interceptors: Vec::new(),
    is_start_only: false,
    admission: None,
    throttle: None,
    retry: Retry::Disabled,
    headers_commit_calls: false,
    timeouts: Timeouts { default: None, max: None },
    pick_options: PickOptions::NONE,
    telemetry: None,
};

impl Plan {
    #[inline]
    pub(crate) fn has_interceptors(&self) -> bool {
        !self.interceptors.is_empty() || !self.attempt_interceptors.is_empty()
    }

    fn top(policy: &Policy) -> Self {
        let (default, max) = (policy.timeout, policy.max_timeout);
        Self {
            interceptors: policy.interceptors.stages().to_vec(),
            attempt_interceptors: policy.attempt_interceptors.stages().to_vec(),
            is_start_only: false,
            admission: None,
            throttle: None,
            retry: policy.retry.clone(),
            headers_commit_calls: policy.headers_commit_calls,
            timeouts: Timeouts {
                default: Timeout::new(default, false),
                max: Timeout::new(max, policy.max_timeout_covers_streams),
            },
            pick_options: PickOptions::top(policy),
            telemetry: policy.telemetry,
        }
    }

    /// Applies a rule over what wider scopes have said.
    fn narrow(&mut self, rule: &Rule, names_the_method: bool) {
        self.interceptors.extend_from_slice(rule.interceptors.stages());
        self.attempt_interceptors.extend_from_slice(rule.attempt_interceptors.stages());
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
        self.pick_options.narrow(rule);
        self.telemetry = rule.telemetry.or(self.telemetry);
    }

    /// `scopes` are narrowest first.
    fn limited(mut self, scopes: &[&str], limiters: &Limiters, arm: Arm) -> Self {
        let limits = scopes.iter().flat_map(|scope| limiters.get(scope, arm));
        self.admission = Admission::new(limits.collect());
        self
    }
}

/// A generation's plans: the top's first, then one for each rule.
#[derive(Default)]
pub(super) struct Plans {
    pub(super) all: Vec<Plan>,
    /// A fast hash is safe here, since peers only look keys up and never add one.
    by_method: FxHashMap<Box<str>, u32>,
    by_service: FxHashMap<Box<str>, u32>,
}

impl Plans {
    pub(super) fn new(policy: &Policy, limiters: &Limiters, arm: Arm) -> Self {
        let top = Plan::top(policy).limited(&[TOP], limiters, arm);
        let (by_method, by_service) = Default::default();
        let mut plans = Self { all: vec![top], by_method, by_service };
        // The top's limits spare the health service, so that needs a plan of its own.
        let health = LazyCell::new(|| service_pattern(HEALTH_SERVICE));
        // In a rollout, a scope that only the other arm has must count this arm's calls too.
        let limited =
            limiters.scopes().map(|scope| if scope == TOP { health.as_str() } else { scope });
        for key in policy.methods.keys().map(String::as_str).chain(limited).collect::<BTreeSet<_>>()
        {
            let Some(pattern) = Pattern::parse(key) else { continue };
            let (service, index) = (pattern.service(), plans.all.len() as u32);
            let (service_key, mut plan) = (service_pattern(service), Plan::top(policy));
            let mut scopes = vec![service_key.as_str()];
            policy.methods.get(&service_key).inspect(|rule| plan.narrow(rule, false));
            if let Pattern::Method { .. } = pattern {
                policy.methods.get(key).inspect(|rule| plan.narrow(rule, true));
                scopes.insert(0, key);
                plans.by_method.insert(key.into(), index);
            } else {
                plans.by_service.insert(service.into(), index);
            }
            scopes.extend((service != HEALTH_SERVICE).then_some(TOP));
            let is_exempt =
                |scope: &&str| policy.methods.get(*scope).is_some_and(|it| it.limits.is_exempt());
            scopes.truncate(scopes.iter().position(is_exempt).map_or(usize::MAX, |at| at + 1));
            plans.all.push(plan.limited(&scopes, limiters, arm));
        }
        let own_throttle = |plan: &Plan| plan.retry.bounds().throttle;
        let first_throttle = plans.all.iter().find_map(own_throttle);
        for plan in &mut plans.all {
            plan.throttle = own_throttle(plan).or(first_throttle);
            plan.is_start_only = !plan.interceptors.is_empty()
                && plan.attempt_interceptors.is_empty()
                && plan.interceptors.iter().all(|it| it.start_only().is_some());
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
