//! Picks with no connections behind them, for tests and benchmarks.

use std::sync::Arc;

use tonic::Code;
use tonic::metadata::MetadataMap;

use super::endpoint_stats::EndpointStats;
use super::pick::PickInfo;
use super::routes::{Routes, Subchannel};
use crate::policy::{Endpoint, PickOptions, Policy, RequestHead, Routing};
use crate::rt::{self, Instant};

pub(super) struct AlwaysConnected(Arc<Endpoint>, EndpointStats);

impl Subchannel for AlwaysConnected {
    fn endpoint(&self) -> &Arc<Endpoint> {
        &self.0
    }

    fn stats(&self) -> &EndpointStats {
        &self.1
    }

    fn is_connected(&self) -> bool {
        true
    }
}

pub(super) fn routes(
    endpoints: impl IntoIterator<Item: Into<Endpoint>>,
    routing: &Routing,
    now: Instant,
) -> Routes<AlwaysConnected> {
    let subchannels = endpoints.into_iter().enumerate().map(|(index, endpoint)| {
        AlwaysConnected(Arc::new(endpoint.into()), EndpointStats::new(1 << (index % 64), now))
    });
    let routes = Routes::new(subchannels.collect(), None);
    routes.with_tables([routing].into_iter()).expect("new routes have no table")
}

/// A channel's picks among endpoints that answer at once.
#[allow(missing_debug_implementations, reason = "for the benchmarks alone")]
pub struct OfflinePicks {
    routes: Routes<AlwaysConnected>,
    options: PickOptions,
    now: Instant,
}

impl OfflinePicks {
    /// Takes the balancer, picker and routing from the top of `policy`.
    pub fn new(endpoints: impl IntoIterator<Item: Into<Endpoint>>, policy: &Policy) -> Self {
        let (options, now) = (PickOptions::top(policy), rt::now());
        let routes = routes(endpoints, options.routing(), now);
        if policy.hashes() {
            routes.prepare_to_hash();
        }
        Self { routes, options, now }
    }

    /// Picks for one call, records its success, and returns its endpoint's address.
    pub fn call(&self, metadata: &MetadataMap) -> &str {
        let request = RequestHead { path: "/", metadata };
        let info = PickInfo {
            balancer: self.options.balancer.unwrap_or_default(),
            picker: self.options.picker.as_deref().map(|picker| (picker, request)),
            routing: self.options.routing(),
            ..PickInfo::default()
        };
        let now = || self.now;
        let Ok(Some((AlwaysConnected(endpoint, stats), mut guard))) =
            self.routes.pick(&info, |_| true, |_| true, now)
        else {
            panic!("no endpoint was picked");
        };
        guard.sent(stats, now);
        if guard.awaits_result() {
            guard.answered(stats, now);
            guard.record_result(stats, Code::Ok, now);
        }
        guard.release(stats, || false);
        &endpoint.address
    }
}
