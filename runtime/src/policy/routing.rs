//! Endpoints' weights and labels, and what a policy says about them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use crate::error::{Error, require};

/// Names and values that describe an endpoint, such as `zone = "eu-1a"`.
pub type Labels = BTreeMap<String, String>;

/// An entry of a [`Target`](crate::Target), with a weight and labels. Any text converts into one.
///
/// ```
/// use retune::{Channel, Endpoint, Target};
///
/// let near = Endpoint::new("127.0.0.1:50051").weight(3).label("zone", "eu-1a");
/// let channel = Channel::builder(Target::list([near, "127.0.0.1:50052".into()])).build()?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Endpoint {
    pub(crate) address: String,
    /// The `host:port` that resolved to `address`.
    pub(crate) name: Option<String>,
    pub(crate) weight: f64,
    pub(crate) labels: Labels,
}

impl Endpoint {
    /// `address` has any form that a target can. Each address of a name gets the whole weight.
    pub fn new(address: impl Display) -> Self {
        Self { address: address.to_string(), name: None, weight: 1.0, labels: Labels::new() }
    }

    /// Its share of calls, relative to the other endpoints'. The default is 1, and 0 drains it.
    pub fn weight(self, weight: impl Into<f64>) -> Self {
        Self { weight: weight.into(), ..self }
    }

    /// Adds a label, for [`Policy::prefer`](crate::Policy::prefer) and pickers to read.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// The keys of [`Policy::endpoints`](crate::Policy::endpoints) that apply, widest first.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &String> {
        self.name.iter().chain([&self.address])
    }
}

impl<T: Display> From<T> for Endpoint {
    fn from(address: T) -> Self {
        Self::new(address)
    }
}

impl From<&Self> for Endpoint {
    fn from(endpoint: &Self) -> Self {
        endpoint.clone()
    }
}

/// What a policy says about one address, in place of what the target says.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct EndpointOverride {
    /// Its share of calls. 0 drains it: it gets no new call, and its open ones go on.
    pub weight: Option<f64>,
    /// Each replaces the target's label of the same name.
    pub labels: Labels,
}

pub(crate) fn check_weight(weight: f64) -> Result<(), Error> {
    require((0.0..=1e9).contains(&weight), "weight", "from 0 to 1000000000", weight)
}

/// A generation's overrides and preference.
#[derive(Debug, Default)]
pub(crate) struct Routing {
    /// A digest of the rest, so that generations that agree share a table and a line in the queue.
    /// It is 0 for a policy with neither.
    pub(crate) id: u64,
    pub(crate) overrides: BTreeMap<String, EndpointOverride>,
    prefer: Labels,
}

impl Routing {
    pub(crate) const NONE: &Self =
        &Self { id: 0, overrides: BTreeMap::new(), prefer: Labels::new() };

    pub(super) fn new(
        overrides: &BTreeMap<String, EndpointOverride>,
        prefer: &Labels,
    ) -> Option<Arc<Self>> {
        (!overrides.is_empty() || !prefer.is_empty()).then(|| {
            let each =
                overrides.iter().map(|(key, it)| (key, it.weight.map(f64::to_bits), &it.labels));
            let id = digest((Vec::from_iter(each), prefer)).get();
            Arc::new(Self { id, overrides: overrides.clone(), prefer: prefer.clone() })
        })
    }

    fn overrides_of(&self, endpoint: &Endpoint) -> impl Iterator<Item = &EndpointOverride> {
        endpoint.keys().filter_map(|key| self.overrides.get(key))
    }

    pub(crate) fn weight_of(&self, endpoint: &Endpoint) -> f64 {
        self.overrides_of(endpoint).filter_map(|it| it.weight).last().unwrap_or(endpoint.weight)
    }

    /// The endpoint with its overrides.
    pub(crate) fn apply(&self, listed: &Arc<Endpoint>) -> Arc<Endpoint> {
        let mut endpoint = Arc::clone(listed);
        for EndpointOverride { weight, labels } in self.overrides_of(listed) {
            let endpoint = Arc::make_mut(&mut endpoint);
            endpoint.weight = weight.unwrap_or(endpoint.weight);
            endpoint.labels.extend(labels.clone());
        }
        endpoint
    }

    pub(crate) fn prefers(&self, endpoint: &Endpoint) -> bool {
        let has = |(name, value)| endpoint.labels.get(name) == Some(value);
        !self.prefer.is_empty() && self.prefer.iter().all(has)
    }
}

/// Stands for the service that a policy's `health_check` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HealthCheck(pub(crate) NonZeroU64);

impl HealthCheck {
    pub(crate) fn of(service: &str) -> Self {
        Self(digest(service))
    }
}

fn digest(value: impl Hash) -> NonZeroU64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    NonZeroU64::new(hasher.finish()).unwrap_or(NonZeroU64::MAX)
}
