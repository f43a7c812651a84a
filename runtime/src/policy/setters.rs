//! The builder methods that channels, servers and layers have in common.

/// Expands inside the `impl` of a builder with a `setup: Setup` field. `client` adds `retry`.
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

        /// Declares the methods' shapes and idempotency, for good.
        pub fn methods(mut self, methods: $crate::Methods) -> Self {
            self.setup.methods = methods;
            self
        }

        /// Turns telemetry on, for good.
        pub fn telemetry(mut self, telemetry: $crate::Telemetry) -> Self {
            self.setup.telemetry = Some(telemetry);
            self
        }
    };
    (client) => {
        $crate::policy::setters::policy_setters!();

        /// The first generation's retry policy. Change it later through `control()`.
        pub fn retry(mut self, retry: $crate::Retry) -> Self {
            self.setup.policy.retry = retry;
            self
        }
    };
}

pub(crate) use policy_setters;
