//! Change a running gRPC client's or server's interceptors, retry policy and timeout.
//!
//! A *policy* is interceptors, retry or hedging, timeouts, limits and balancing, with rules for
//! particular methods. Publishing one through a [`Control`] makes a numbered, immutable
//! *generation*. Each call captures one generation as it starts and keeps it to its end, so no call
//! sees half of a change.
//!
//! [`Channel`] and [`Server`] replace tonic's under unchanged generated stubs. [`ClientLayer`] and
//! [`ServerLayer`] are the same policy code as tower layers over another transport.
//!
//! ```
//! use std::time::Duration;
//! use retune::{Call, Chain, Channel, Interceptor, Methods, Next, Outcome, Retry, Server};
//! # use retune_protos::orders::{self, *, orders_client::OrdersClient, orders_server::OrdersServer};
//!
//! struct Audit;
//!
//! impl Interceptor for Audit {
//!     async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
//!         let path = call.method().path().to_owned();
//!         let outcome = next.run(call).await;
//!         println!("{path}: ok = {}", outcome.is_ok());
//!         outcome
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::builder().add_service(OrdersServer::new(Shop)).bind("127.0.0.1:0").await?;
//! let channel = Channel::builder(server.local_addr())
//!     .methods(Methods::from_descriptors(orders::DESCRIPTORS)?)
//!     .build()?;
//! let mut orders = OrdersClient::new(channel.clone());
//!
//! server.control().set_interceptors(Chain::new().with(Audit))?;
//! channel.control().update(|policy| {
//!     policy.retry = Retry::BuiltIn(Default::default());
//!     policy.timeout = Some(Duration::from_secs(2));
//! })?;
//! orders.get(OrderId { id: 7 }).await?;
//!
//! channel.stop(Duration::from_secs(1)).await;
//! server.stop(Duration::from_secs(1)).await;
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations, unnameable_types)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "admin")]
pub mod admin;
mod attempt;
mod balance;
mod call;
mod channel;
#[cfg(feature = "config")]
pub mod config;
mod contain;
mod context;
mod engine;
mod error;
mod interceptor;
#[cfg(feature = "internals")]
#[doc(hidden)]
#[allow(missing_debug_implementations, reason = "for the benchmarks alone")]
pub mod internals;
pub mod layer;
mod policy;
mod rt;
mod server;
mod setup;
pub mod stock;
mod telemetry;
#[cfg(feature = "tonic-channel")]
mod tonic_channel;
mod transport;
mod wire;

pub use retune_core::throttle::Throttle;

pub use self::channel::{Channel, ChannelBuilder, HttpChannel};
pub use self::context::Context;
pub use self::engine::limits::report::*;
pub use self::engine::rollout::{
    BadCalls, Figures, Measure, Regression, RollbackReason, RolloutReport, Verdict,
};
pub use self::engine::{
    Control, PendingVerdict, Report, ScopeReport, ServerControl, Snapshot, Subscription,
    TransportReport, WeakControl,
};
use self::error::BoxError;
pub use self::error::Error;
pub use self::interceptor::{
    Call, Chain, Completed, EndpointLog, Interceptor, Method, Next, Outcome, Shape,
    StartInterceptor, from_fn, from_tonic,
};
pub use self::layer::{ClientLayer, ServerLayer};
pub use self::policy::limits::*;
pub use self::policy::{
    AnyPolicy, Balancer, Breaker, BreakerState, Candidate, CircuitBreaker, Codes, CustomRetry,
    Endpoint, EndpointOverride, EndpointReport, EndpointState, FailedAttempt, HedgeOptions, Labels,
    MaxAttempts, Methods, Pick, Picker, Policy, Retry, RetryOptions, RetryPolicy, Rollout, Rule,
    ServerPolicy, ServerRule, TelemetryLevel,
};
pub use self::server::{GrpcServer, Route, Server, ServerBuilder, UnboundServer};
pub use self::telemetry::Telemetry;
pub use self::transport::client::{Target, WaitForReady};
pub use self::transport::server::Listener;
#[cfg(feature = "tls")]
pub use self::transport::tls;
pub use self::transport::{Http2, Keepalive, memory};
pub use self::wire::framing::Message;

/// Makes a doctest of each snippet in the manual.
#[cfg(all(doctest, feature = "tls", feature = "opentelemetry"))]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/interceptors.md")]
#[doc = include_str!("../../docs/policy.md")]
#[doc = include_str!("../../docs/rollouts.md")]
#[doc = include_str!("../../docs/limits.md")]
#[doc = include_str!("../../docs/retry.md")]
#[doc = include_str!("../../docs/telemetry.md")]
#[doc = include_str!("../../docs/recipes.md")]
#[doc = include_str!("../../docs/transport.md")]
#[doc = include_str!("../../docs/balancing.md")]
#[doc = include_str!("../../docs/access.md")]
#[doc = include_str!("../../docs/migrating-from-tonic.md")]
struct Manual;
