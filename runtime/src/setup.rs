//! What the builders of channels, servers and layers have in common.

use std::sync::Arc;

use crate::call::Dispatcher;
use crate::engine::{CarrierInfo, Engine};
use crate::interceptor::Side;
use crate::{Error, Methods, Policy, Telemetry};

/// What every builder collects for the policy code.
#[derive(Clone, Debug, Default)]
pub(crate) struct Setup {
    pub(crate) policy: Policy,
    pub(crate) methods: Methods,
    pub(crate) telemetry: Option<Telemetry>,
    /// The bound on outstanding one-way calls, if the carrier can make them.
    pub(crate) one_way_calls: Option<usize>,
}

impl Setup {
    pub(crate) fn build(
        self,
        side: Side,
        mut carrier: CarrierInfo,
    ) -> Result<Arc<Dispatcher>, Error> {
        carrier.has_meter = self.telemetry.as_ref().is_some_and(Telemetry::has_meter);
        let engine = Engine::new(side, self.policy, self.methods, carrier)?;
        if let Some(telemetry) = &self.telemetry {
            telemetry.observe(&engine);
        }
        Ok(Dispatcher::new(engine, self.telemetry, self.one_way_calls))
    }
}

/// Expands inside the `impl` of a builder with a `setup: Setup` field. Each side adds its own.
macro_rules! policy_setters {
    () => {
        /// The first generation's interceptors. Change them later through `control()`.
        pub fn interceptors(mut self, interceptors: $crate::Chain) -> Self {
            self.setup.policy.interceptors = interceptors;
            self
        }

        /// The first generation's default timeout. Change it later through `control()`.
        pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
            self.setup.policy.timeout = Some(timeout);
            self
        }

        /// The first generation's limits. Change them later through `control()`.
        pub fn limits(mut self, limits: $crate::Limits) -> Self {
            self.setup.policy.limits = limits;
            self
        }

        /// How the first generation's limits are shared among tenants.
        pub fn keyed_limits(mut self, keyed_limits: $crate::KeyedLimits) -> Self {
            self.setup.policy.keyed_limits = Some(keyed_limits);
            self
        }

        /// Declares the methods' shapes and idempotency, for good.
        pub fn methods(mut self, methods: $crate::Methods) -> Self {
            self.setup.methods = methods;
            self
        }

        /// Turns telemetry on, for every generation that does not set `telemetry` itself.
        pub fn telemetry(mut self, telemetry: $crate::Telemetry) -> Self {
            self.setup.telemetry = Some(telemetry);
            self
        }
    };
    (server) => {
        $crate::setup::policy_setters!();
    };
    (client) => {
        $crate::setup::policy_setters!();

        /// The first generation's attempt interceptors. Change them later through `control()`.
        pub fn attempt_interceptors(mut self, interceptors: $crate::Chain) -> Self {
            self.setup.policy.attempt_interceptors = interceptors;
            self
        }

        /// The first generation's retry policy. Change it later through `control()`.
        pub fn retry(mut self, retry: $crate::Retry) -> Self {
            self.setup.policy.retry = retry;
            self
        }
    };
}

pub(crate) use policy_setters;
