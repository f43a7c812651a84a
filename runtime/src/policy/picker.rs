//! The choice of an endpoint, as the application can make it.

use std::fmt;
use std::time::Duration;

use tonic::metadata::{AsciiMetadataKey, MetadataMap};

use super::routing::Endpoint;
use crate::error::{Error, require};
use crate::wire::headers;

/// How each attempt picks an endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Balancer {
    /// The better of two endpoints that are drawn by weight: by failures and silences first, and
    /// then by open calls and recent latency. Idle streams do not count.
    #[default]
    LeastLoaded,
    /// Each endpoint in turn, as often as its weight says.
    RoundRobin,
    /// The first endpoint of the target that is usable.
    PickFirst,
}

/// Chooses the endpoint for an attempt. Each [`Balancer`] is one.
///
/// It runs on the call's own task, and only while some endpoint is usable. It is first offered the
/// preferred endpoints that the call has not tried, and then wider sets for as long as it returns
/// `None`. If it takes none at all, that call fails with UNAVAILABLE. If it panics, that call fails
/// with INTERNAL.
///
/// ```
/// use retune::{Candidate, Pick, Picker};
///
/// /// Sends writes to the leader, and balances the rest.
/// struct Leader;
///
/// impl Picker for Leader {
///     fn pick<'a>(&self, pick: &Pick<'a>) -> Option<Candidate<'a>> {
///         match pick.method() {
///             "/shop.Orders/Place" => pick.endpoints().find(|it| it.label("role") == Some("leader")),
///             _ => pick.balanced(),
///         }
///     }
/// }
/// ```
///
/// A [`Candidate`] cannot outlive its pick, so a picker cannot return one that it was not offered:
///
/// ```compile_fail
/// # use retune::{Candidate, Pick};
/// fn keep<'a>(pick: &Pick<'a>) -> Option<Candidate<'static>> {
///     pick.balanced()
/// }
/// ```
pub trait Picker: Send + Sync + 'static {
    /// One of the endpoints that `pick` offers. It must not block.
    fn pick<'a>(&self, pick: &Pick<'a>) -> Option<Candidate<'a>>;

    /// The name in errors and logs. The default is the type's.
    fn name(&self) -> &str {
        std::any::type_name::<Self>()
    }
}

impl fmt::Debug for dyn Picker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Picker").field(&self.name()).finish()
    }
}

impl Picker for Balancer {
    fn pick<'a>(&self, pick: &Pick<'a>) -> Option<Candidate<'a>> {
        pick.offer.balance(*self).map(|choice| Candidate { offer: pick.offer, choice })
    }
}

/// The picker behind a policy's `hash`.
pub(crate) struct ByMetadata(AsciiMetadataKey);

impl ByMetadata {
    pub(crate) fn new(name: &str) -> Result<Self, Error> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let key = name.parse::<AsciiMetadataKey>().ok().filter(|_| name.bytes().all(is_allowed));
        let key = key.ok_or_else(|| Error::Invalid {
            field: "hash",
            allowed: "letters, digits, `-`, `_` and `.`, with no `-bin` at the end".to_owned(),
            found: format!("{name:?}"),
        })?;
        let allowed = "a name that neither gRPC nor HTTP/2 reserves";
        require(!headers::is_reserved(key.as_str()), "hash", allowed, name)?;
        Ok(Self(key))
    }
}

impl Picker for ByMetadata {
    fn pick<'a>(&self, pick: &Pick<'a>) -> Option<Candidate<'a>> {
        match pick.metadata().get(&self.0).filter(|key| !key.is_empty()) {
            Some(key) => pick.hashed(key.as_bytes()),
            None => pick.balanced(),
        }
    }

    fn name(&self) -> &str {
        "hash"
    }
}

/// What a [`Picker`] is asked: one attempt's request, and the endpoints that could take it.
pub struct Pick<'a> {
    pub(crate) request: RequestHead<'a>,
    pub(crate) balancer: Balancer,
    pub(crate) offer: &'a dyn Offer,
}

#[derive(Clone, Copy)]
pub(crate) struct RequestHead<'a> {
    pub(crate) path: &'a str,
    pub(crate) metadata: &'a MetadataMap,
}

impl<'a> Pick<'a> {
    /// The method's path, such as `/shop.Orders/Get`.
    pub fn method(&self) -> &'a str {
        self.request.path
    }

    /// The request's metadata, as its interceptors left it.
    pub fn metadata(&self) -> &'a MetadataMap {
        self.request.metadata
    }

    /// The endpoints that are connected, healthy and not drained, and that have a stream free and
    /// no open breaker. They come in the target's order, and there is at least one.
    pub fn endpoints(&self) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        let offer = self.offer;
        let offered = offer.members().iter().filter(move |index| offer.includes(**index));
        offered.map(move |index| Candidate { offer, choice: Choice::of(*index) })
    }

    /// The endpoint that the policy's balancer chooses, or else the builder's.
    pub fn balanced(&self) -> Option<Candidate<'a>> {
        self.balancer.pick(self)
    }

    /// The endpoint that [`Policy::hash`](crate::Policy::hash) chooses for `key`.
    pub fn hashed(&self, key: &[u8]) -> Option<Candidate<'a>> {
        self.offer.hash(key).map(|choice| Candidate { offer: self.offer, choice })
    }
}

// Metadata is left out, since it often holds credentials.
impl fmt::Debug for Pick<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pick").field("method", &self.method()).finish_non_exhaustive()
    }
}

/// An endpoint that a [`Picker`] may choose.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    offer: &'a dyn Offer,
    pub(crate) choice: Choice,
}

impl<'a> Candidate<'a> {
    /// What is dialled, such as `127.0.0.1:50051`.
    pub fn address(&self) -> &'a str {
        &self.offer.endpoint(self.choice.index).address
    }

    /// Its weight, which is above zero.
    pub fn weight(&self) -> f64 {
        self.offer.weight(self.choice.index)
    }

    /// The value of its label `name`.
    pub fn label(&self, name: &str) -> Option<&'a str> {
        self.labels().get(name).map(String::as_str)
    }

    /// All of its labels.
    pub fn labels(&self) -> &'a super::routing::Labels {
        &self.offer.endpoint(self.choice.index).labels
    }

    /// Its open calls.
    pub fn load(&self) -> u32 {
        self.offer.load(self.choice.index)
    }

    /// How long its recent calls have typically waited for their response's headers.
    pub fn latency(&self) -> Option<Duration> {
        self.offer.latency(self.choice.index)
    }
}

impl fmt::Debug for Candidate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Candidate").field("address", &self.address()).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Choice {
    /// The endpoint's position in the target.
    pub(crate) index: usize,
    /// The call tests an endpoint that has been losing picks.
    pub(crate) is_probe: bool,
}

impl Choice {
    pub(crate) fn of(index: usize) -> Self {
        Self { index, is_probe: false }
    }
}

/// The endpoints that one pick may choose from, by their positions in the target. It is a view of
/// the channel's own, so that a pick costs the same however many there are.
pub(crate) trait Offer {
    /// Every endpoint that [`includes`](Self::includes) may accept.
    fn members(&self) -> &[usize];
    fn includes(&self, index: usize) -> bool;
    fn endpoint(&self, index: usize) -> &Endpoint;
    fn weight(&self, index: usize) -> f64;
    fn load(&self, index: usize) -> u32;
    fn latency(&self, index: usize) -> Option<Duration>;
    fn balance(&self, balancer: Balancer) -> Option<Choice>;
    fn hash(&self, key: &[u8]) -> Option<Choice>;
}
