//! Lets one engine serve both sides. Each stores a [`Policy`], with the other side's fields unset.

use super::{Policy, ServerPolicy, ServerRule};
use crate::interceptor::Side;

#[allow(unnameable_types, reason = "it seals `AnyPolicy`")]
pub trait Convert {
    const SIDE: Side;

    fn from_stored(stored: Policy) -> Self;
    fn into_stored(self) -> Policy;
}

impl Convert for Policy {
    const SIDE: Side = Side::Client;

    fn from_stored(stored: Policy) -> Self {
        stored
    }

    fn into_stored(self) -> Policy {
        self
    }
}

impl Convert for ServerPolicy {
    const SIDE: Side = Side::Server;

    fn from_stored(stored: Policy) -> Self {
        let Policy {
            label,
            interceptors,
            timeout,
            max_timeout,
            methods,
            limits,
            keyed_limits,
            telemetry,
            end_older_calls,
            ..
        } = stored;
        let methods = methods.into_iter().map(|(key, rule)| (key, ServerRule::from_stored(rule)));
        Self {
            label,
            interceptors,
            timeout,
            max_timeout,
            methods: methods.collect(),
            limits,
            keyed_limits,
            telemetry,
            end_older_calls,
        }
    }

    fn into_stored(self) -> Policy {
        let Self {
            label,
            interceptors,
            timeout,
            max_timeout,
            methods,
            limits,
            keyed_limits,
            telemetry,
            end_older_calls,
        } = self;
        let methods = methods.into_iter().map(|(key, rule)| (key, rule.into_stored())).collect();
        Policy {
            label,
            interceptors,
            timeout,
            max_timeout,
            methods,
            limits,
            keyed_limits,
            telemetry,
            end_older_calls,
            ..Policy::default()
        }
    }
}
