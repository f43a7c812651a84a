//! How many calls a server or a channel takes on, as users set it.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderName;

use super::{Policy, check_timeout};
use crate::error::{Error, require};
use crate::interceptor::Side;
use crate::wire::headers::is_reserved;

/// Limits on all calls, or on those that one rule matches. The default is none.
///
/// A call past a limit gets RESOURCE_EXHAUSTED before any interceptor runs, unless the limits have
/// [a key](KeyedLimits). The counts belong to the server or channel, so no update resets them.
///
/// ```
/// use retune::{Limits, Server};
///
/// let control = Server::builder().limits(Limits::AUTO).build()?.control();
/// control.set_limits(Limits { concurrency: Some(200), queue: 1000, ..Default::default() })?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// How many calls may run at once: 1 to 1,000,000,000, or what [`Self::AUTO`] or
    /// [`Self::EXEMPT`] has here.
    pub concurrency: Option<u32>,
    /// How many more may wait their turn. It needs `concurrency`.
    pub queue: u32,
    /// How long one may wait. The default is until its deadline.
    pub queue_timeout: Option<Duration>,
    /// How many calls may start or join the queue each second: 0.001 to 10,000,000.
    pub rate: Option<f64>,
    /// How many may do so at once after a lull. It needs `rate`, and the default is a second's worth.
    pub burst: Option<u32>,
}

impl Limits {
    /// A concurrency limit that finds its own number, and sizes its own queue unless `queue` is set.
    /// A document spells it `concurrency = "auto"`. Add to it with `Limits { rate, ..Limits::AUTO }`.
    pub const AUTO: Self = Self::marked(u32::MAX - 1);

    /// For a rule whose calls no wider limit applies to. A document spells it `limits = "none"`.
    pub const EXEMPT: Self = Self::marked(u32::MAX - 2);

    pub(crate) const MAX_CONCURRENCY: u32 = 1_000_000_000;

    const fn marked(mark: u32) -> Self {
        Self { concurrency: Some(mark), queue: 0, queue_timeout: None, rate: None, burst: None }
    }

    /// Whether `concurrency` is that of [`Self::AUTO`].
    pub fn is_auto(&self) -> bool {
        self.concurrency == Self::AUTO.concurrency
    }

    /// Whether these are [`Self::EXEMPT`].
    pub fn is_exempt(&self) -> bool {
        *self == Self::EXEMPT
    }

    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }

    fn validate(&self) -> Result<(), Error> {
        let Self { concurrency, queue, queue_timeout, rate, burst } = *self;
        if !self.is_auto() && !self.is_exempt() {
            check_concurrency(concurrency)?;
        }
        let with_concurrency = "set only with `concurrency`";
        require(queue == 0 || concurrency.is_some(), "queue", with_concurrency, queue)?;
        if let Some(timeout) = queue_timeout {
            check_timeout("queue_timeout", queue_timeout)?;
            require(concurrency.is_some(), "queue_timeout", with_concurrency, timeout)?;
        }
        check_rate(rate, burst)
    }
}

/// How one scope's calls are told apart, and what each key may use.
///
/// The scope's [`Limits`] are then shared fairly among the keys that want them, and apply after the
/// interceptors, one of which can set or verify the key.
///
/// ```
/// use retune::{KeyedLimits, LimitKey, Limits, Server};
///
/// let mut tenants = KeyedLimits::new(LimitKey::Metadata("x-tenant".into()));
/// tenants.per_key.rate = Some(100.0);
/// tenants.key_mut("batch").weight = Some(0.1);
/// Server::builder().limits(Limits::AUTO).keyed_limits(tenants).build()?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KeyedLimits {
    /// Where a call's key comes from. Calls that have none share one.
    pub key: LimitKey,
    /// What holds for each key.
    pub per_key: KeyLimits,
    /// What holds for some keys instead. Each field that is unset comes from `per_key`.
    pub keys: BTreeMap<String, KeyLimits>,
}

/// Where a call's key comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LimitKey {
    /// The first value of the request's metadata with this name.
    Metadata(String),
    /// The client's IP address. Only a server has it.
    PeerIp,
    /// The first name in the client's certificate. It needs a server with mutual TLS.
    PeerIdentity,
}

/// One key's weight and caps. The default is a weight of 1, and no caps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct KeyLimits {
    /// Its share against other keys, when they want more than there is: 0.000001 to 1,000,000.
    pub weight: Option<f64>,
    /// How many of its calls may run or wait at once.
    pub concurrency: Option<u32>,
    /// How many of its calls may start or join the queue each second.
    pub rate: Option<f64>,
    /// How many may do so at once after a lull. The default is a second's worth.
    pub burst: Option<u32>,
}

impl KeyedLimits {
    pub(crate) const MAX_NAMED_KEYS: usize = 5000;

    /// Equal shares for all keys, and no caps.
    pub fn new(key: LimitKey) -> Self {
        Self { key, per_key: KeyLimits::default(), keys: BTreeMap::new() }
    }

    /// The weight and caps of the key `name`, which is added if it is new.
    pub fn key_mut(&mut self, name: &str) -> &mut KeyLimits {
        self.keys.entry(name.to_owned()).or_default()
    }

    fn validate(&self) -> Result<(), Error> {
        if let LimitKey::Metadata(name) = &self.key {
            let is_name = HeaderName::from_lowercase(name.as_bytes()).is_ok() && !is_reserved(name);
            require(
                is_name,
                "key",
                "a metadata name in lower case, which neither gRPC nor HTTP/2 reserves",
                name,
            )?;
        }
        let count = self.keys.len();
        require(count <= Self::MAX_NAMED_KEYS, "keys", "at most 5000 in number", count)?;
        self.per_key.validate().map_err(|error| located(error, "`per_key`"))?;
        self.keys.iter().try_for_each(|(name, own)| {
            let checked = own.or(self.per_key).validate();
            checked.map_err(|error| located(error, &format!("the key {name:?}")))
        })
    }
}

impl KeyLimits {
    /// Fills what is unset from `wider`. A key with its own rate does not take the wider burst.
    pub(crate) fn or(self, wider: Self) -> Self {
        Self {
            weight: self.weight.or(wider.weight),
            concurrency: self.concurrency.or(wider.concurrency),
            rate: self.rate.or(wider.rate),
            burst: self.burst.or(wider.burst.filter(|_| self.rate.is_none())),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        if let Some(weight) = self.weight {
            require((1e-6..=1e6).contains(&weight), "weight", "from 0.000001 to 1000000", weight)?;
        }
        check_concurrency(self.concurrency)?;
        check_rate(self.rate, self.burst)
    }
}

impl Policy {
    /// Refuses keys that `side` does not have, and an exemption with no wider limit to be exempt from.
    pub(crate) fn check_keys_for(&self, side: Side) -> Result<(), Error> {
        let found = format_args!("`none` at the top");
        require(!self.limits.is_exempt(), "limits", "`none` only in a rule", found)?;
        self.check_keys(|key| {
            let is_met = side == Side::Server || matches!(key, LimitKey::Metadata(_));
            require(is_met, "key", "from metadata on a client", key)
        })
    }

    pub(crate) fn check_keys(
        &self,
        check: impl Fn(&LimitKey) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.keyed_limits.iter().try_for_each(|keyed| check(&keyed.key))?;
        self.methods.iter().try_for_each(|(pattern, rule)| {
            rule.keyed_limits
                .iter()
                .try_for_each(|keyed| check(&keyed.key))
                .map_err(|it| it.in_rule(pattern))
        })
    }
}

/// Checks all the limits of the top of a policy, or of one rule.
pub(crate) fn validate_scope(limits: &Limits, keyed: Option<&KeyedLimits>) -> Result<(), Error> {
    limits.validate()?;
    let Some(keyed) = keyed else { return Ok(()) };
    require(!limits.is_exempt(), "key", "unset where limits are exempt", &keyed.key)?;
    keyed.validate()
}

pub(crate) fn check_concurrency(concurrency: Option<u32>) -> Result<(), Error> {
    let Some(calls) = concurrency else { return Ok(()) };
    let valid = (1..=Limits::MAX_CONCURRENCY).contains(&calls);
    require(valid, "concurrency", "from 1 to 1000000000", calls)
}

fn check_rate(rate: Option<f64>, burst: Option<u32>) -> Result<(), Error> {
    if let Some(rate) = rate {
        require((0.001..=1e7).contains(&rate), "rate", "from 0.001 to 10000000", rate)?;
    }
    let Some(burst) = burst else { return Ok(()) };
    require(burst > 0, "burst", "above zero", burst)?;
    require(rate.is_some(), "burst", "set only with `rate`", burst)
}

/// Says whose field it is, since keys' fields have the same names as their scope's.
fn located(mut error: Error, place: &str) -> Error {
    if let Error::Invalid { found, .. } = &mut error {
        *found = format!("{found} in {place}");
    }
    error
}
