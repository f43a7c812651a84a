//! gRPC's service config: the JSON that Go and Java services give their clients.

mod apply;
mod fields;
mod parse;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use super::document::Document;
use super::error::one_line;
use super::{Error, Place, summary};
use crate::policy::Pattern;
use crate::{Balancer, Methods, Policy, Retry, Shape};

/// The scope of the entry that names no service.
const TOP: &str = "*";

/// A valid service config. Applying one cannot fail.
pub(super) struct ServiceConfig {
    /// By a rule's pattern, or [`TOP`].
    entries: BTreeMap<String, Entry>,
    balancer: Option<Balancer>,
    hash: Option<String>,
    health_check: Option<String>,
    unsupported: Vec<NotApplied>,
}

/// One `methodConfig`.
#[derive(Clone)]
struct Entry {
    timeout: Option<Duration>,
    wait_for_ready: Option<bool>,
    retry: Retry,
    /// The names of the entry's fields that limit a message's size.
    size_limits: Vec<&'static str>,
}

impl ServiceConfig {
    pub(super) fn parse(json: &[u8]) -> Result<Self, Error> {
        let document = Document::parse_json(json)?;
        parse::service_config(&document.root).map_err(|fault| document.explain(&fault))
    }
}

impl Policy {
    /// Takes timeouts, retry, hedging, throttling, `waitForReady`, the balancer and health checking
    /// from a gRPC service config, in place of any that the policy and its rules had. Interceptors,
    /// limits, the breaker, weights, `prefer`, rules' balancers and the label stay.
    /// After an error the policy is unchanged.
    ///
    /// A policy that came from a [`Control`](crate::Control) knows its channel's [`Methods`], so an
    /// entry for no method, or retry for one that is not idempotent, is left out and listed. Any
    /// other policy takes every entry, and publication judges its rules.
    ///
    /// ```
    /// let json = r#"{"methodConfig": [{"name": [{"service": "shop.Orders"}], "timeout": "2s"}]}"#;
    /// let control = retune::Channel::builder("http://127.0.0.1:50051").build()?.control();
    ///
    /// let mut current = control.current();
    /// let imported = current.policy.import_service_config(json)?;
    /// assert!(imported.not_applied.is_empty());
    /// control.publish_if(current.generation, current.policy)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn import_service_config(&mut self, json: impl AsRef<[u8]>) -> Result<Imported, Error> {
        let not_applied = ServiceConfig::parse(json.as_ref())?.apply(self);
        Ok(Imported { not_applied, summary: summary::of_policy(self) })
    }
}

impl Methods {
    /// Declares idempotent each unary method that a gRPC service config retries or hedges.
    ///
    /// Start from [`from_descriptors`](Self::from_descriptors), which tells streams apart and gives
    /// the methods behind a name for a whole service. Without it, such a name covers only methods
    /// that are already declared, and a method that is named is unary unless it was declared not to be.
    ///
    /// ```
    /// # use retune_protos::orders::DESCRIPTORS;
    /// let json = r#"{"methodConfig": [{"name": [{}], "hedgingPolicy": {"hedgingDelay": "0.1s"}}]}"#;
    /// let methods = retune::Methods::from_descriptors(DESCRIPTORS)?.idempotent_in(json)?;
    /// assert!(methods.get("/shop.Orders/Viewed").is_some_and(|it| it.is_idempotent()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn idempotent_in(self, json: impl AsRef<[u8]>) -> Result<Self, Error> {
        let config = ServiceConfig::parse(json.as_ref())?;
        let is_new_path = |scope: &&str| {
            !self.is_described() && matches!(Pattern::parse(scope), Some(Pattern::Method { .. }))
        };
        let is_retried =
            |path: &&str| config.matching(path).next().is_some_and(|(_, it)| it.retry.is_enabled());
        let named = config.entries.keys().map(String::as_str).filter(is_new_path);
        let retried: Vec<_> = (named.chain(self.paths()).filter(is_retried))
            .filter(|path| matches!(self.traits(path).shape, None | Some(Shape::Unary)))
            .map(str::to_owned)
            .collect();
        (retried.iter().try_fold(self, |methods, path| methods.idempotent(path)))
            .map_err(|refusal| Error::invalid(Place::default(), &refusal.to_string(), None))
    }
}

/// What [`Policy::import_service_config`] did. It displays as the policy, and then what is missing
/// from it, one item to a line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// What the service config asks for and the policy will not do. Unknown fields are not listed.
    pub not_applied: Vec<NotApplied>,
    summary: String,
}

impl Display for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        self.not_applied.iter().try_for_each(|item| write!(f, "\nnot applied: {item}"))
    }
}

/// A part of a service config that has no effect. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotApplied {
    /// A method's path, `/package.Service/*`, or `*` for the whole channel.
    pub scope: String,
    /// The service config's field, such as `retryPolicy`.
    pub field: &'static str,
    /// Why the field has no effect.
    pub reason: String,
}

impl NotApplied {
    fn new(scope: &str, field: &'static str, reason: &str) -> Self {
        Self { scope: one_line(scope), field, reason: one_line(reason) }
    }
}

impl Display for NotApplied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` for {}: {}", self.field, self.scope, self.reason)
    }
}
