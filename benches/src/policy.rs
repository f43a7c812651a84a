//! The policies that the gates and benchmarks give one side of Retune.

use std::any::Any;
use std::sync::LazyLock;
use std::time::Duration;

use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use retune::internals::{roll_out_unjudged, statistics};
use retune::{
    AnyPolicy, Call, Chain, Control, Interceptor, KeyedLimits, LimitKey, Limits, Next, Outcome,
    Retry, RetryOptions, ServerPolicy, Telemetry, TelemetryLevel, from_tonic,
};
use tonic::{Request, Status};

/// One side's policy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// How many no-op interceptors.
    pub no_ops: usize,
    /// One of tonic's own interceptors, through `from_tonic`.
    pub start_only: bool,
    /// Built-in retry, with no backoff.
    pub retry: bool,
    /// The default timeout.
    pub timeout: Option<Duration>,
    /// How many rules, none of which matches a call.
    pub other_rules: usize,
    /// One more feature.
    pub feature: Option<Feature>,
}

/// What a policy can have that no call is held up by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// Limits on concurrency and rate.
    Limits,
    /// `concurrency = "auto"`.
    AutoLimit,
    /// The same limits as `Limits`, shared by the peer's address.
    KeyedLimits,
    /// The statistics that the admin service keeps.
    Statistics,
    /// A rollout of the same policy. It has no judge, whose work would depend on the time taken.
    Rollout,
    /// Spans, to which nothing subscribes.
    Spans,
    /// A server's spans and metrics, which OpenTelemetry's SDK aggregates.
    Metrics,
}

impl Policy {
    /// Nothing enabled.
    pub const EMPTY: Self = Self::no_ops(0);

    /// Only interceptors.
    pub const fn no_ops(no_ops: usize) -> Self {
        Self {
            no_ops,
            start_only: false,
            retry: false,
            timeout: None,
            other_rules: 0,
            feature: None,
        }
    }

    /// Only this feature.
    pub const fn with(feature: Feature) -> Self {
        Self { feature: Some(feature), ..Self::EMPTY }
    }

    pub(crate) fn chain(self) -> Chain {
        let chain: Chain = (0..self.no_ops).map(|_| NoOp).collect();
        if self.start_only { chain.with(from_tonic(pass)) } else { chain }
    }

    /// Returns what must be kept for as long as the policy runs.
    pub(crate) fn publish_on_client(self, control: &Control) -> Box<dyn Any> {
        let at_once = RetryOptions { initial_backoff: Duration::ZERO, ..Default::default() };
        self.publish(control, |it: &mut retune::Policy| {
            (it.interceptors, it.timeout) = (self.chain(), self.timeout);
            (it.limits, it.telemetry) = (self.limits(), self.telemetry());
            self.patterns().for_each(|pattern| it.rule(&pattern).interceptors.push(NoOp));
            it.retry = if self.retry { Retry::BuiltIn(at_once) } else { Retry::Disabled };
        })
    }

    /// Returns what must be kept for as long as the policy runs.
    pub(crate) fn publish_on_server(self, control: &Control<ServerPolicy>) -> Box<dyn Any> {
        let is_keyed = self.feature == Some(Feature::KeyedLimits);
        self.publish(control, |it: &mut ServerPolicy| {
            (it.interceptors, it.timeout) = (self.chain(), self.timeout);
            (it.limits, it.telemetry) = (self.limits(), self.telemetry());
            self.patterns().for_each(|pattern| it.rule(&pattern).interceptors.push(NoOp));
            it.keyed_limits = is_keyed.then(|| KeyedLimits::new(LimitKey::PeerIp));
        })
    }

    fn publish<P: AnyPolicy>(self, control: &Control<P>, edit: impl FnMut(&mut P)) -> Box<dyn Any> {
        control.update(edit).unwrap();
        match self.feature {
            Some(Feature::Statistics) => Box::new(statistics(control)),
            Some(Feature::Rollout) => {
                roll_out_unjudged(control, control.current().policy).unwrap();
                Box::new(())
            }
            _ => Box::new(()),
        }
    }

    fn limits(self) -> Limits {
        match self.feature {
            Some(Feature::Limits | Feature::KeyedLimits) => {
                Limits { concurrency: Some(1000), rate: Some(1e6), ..Limits::default() }
            }
            Some(Feature::AutoLimit) => Limits::AUTO,
            _ => Limits::default(),
        }
    }

    pub(crate) fn metrics(self) -> Option<Telemetry> {
        static PROVIDER: LazyLock<SdkMeterProvider> = LazyLock::new(|| {
            let exporter = InMemoryMetricExporter::default();
            SdkMeterProvider::builder().with_periodic_exporter(exporter).build()
        });
        let metrics = || Telemetry::new().metrics(&PROVIDER.meter("benches"));
        (self.feature == Some(Feature::Metrics)).then(metrics)
    }

    fn telemetry(self) -> Option<TelemetryLevel> {
        (self.feature == Some(Feature::Spans)).then_some(TelemetryLevel::Spans)
    }

    /// Rules for methods and for services, in turn.
    fn patterns(self) -> impl Iterator<Item = String> {
        (0..self.other_rules).map(|n| format!("/other.Service{n}/{}", ["Method", "*"][n % 2]))
    }
}

struct NoOp;

impl Interceptor for NoOp {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        next.run(call).await
    }
}

/// The interceptor that tonic gets, and that Retune gets through `from_tonic`.
pub(crate) fn pass(request: Request<()>) -> Result<Request<()>, Status> {
    Ok(request)
}
