//! Targets as gRPC users write them.

use std::fmt::{self, Display};
use std::mem;
use std::net::{Ipv6Addr, SocketAddr};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::stream::{BoxStream, Stream, StreamExt};
use http::Uri;
use http::uri::Authority;

use super::settings::{Connecting, Dialer};
use crate::Error;
use crate::policy::{Endpoint, check_weight};

/// Where a channel's servers are. Strings and socket addresses convert into one.
///
/// | Form | Means |
/// |---|---|
/// | `http://host:port` | Plain text. The port defaults to 80 |
/// | `https://host:port` | TLS, which the builder must be given. The port defaults to 443 |
/// | `host:port`, `10.0.0.1:50051`, `[::1]:50051` | TLS if the builder was given it |
/// | `dns:///host:port`, `ipv4:10.0.0.1:50051`, `ipv6:[::1]:50051` | The same. The port defaults to 443 |
/// | `ipv4:10.0.0.1,10.0.0.2`, `ipv6:::1,[::2]:50051` | The scheme covers the addresses after it |
/// | `unix:relative/path`, `unix:///absolute/path` | A Unix socket |
/// | `unix-abstract:name` | A socket in Linux's abstract namespace |
/// | `a:50051,b:50051` | A list of any of these |
///
/// Calls are balanced over every address of every name.
///
/// ```
/// use retune::{Channel, Target};
///
/// let one = Channel::builder("dns:///localhost:50051").build()?;
/// let two = Channel::builder(Target::list(["127.0.0.1:50051", "127.0.0.1:50052"])).build()?;
/// # Ok::<(), retune::Error>(())
/// ```
pub struct Target {
    name: String,
    kind: Kind,
}

enum Kind {
    Text,
    List(Vec<Endpoint>),
    Connector(Dialer),
    Updates(Updates),
}

/// Each item is the whole set of endpoints.
pub(super) type Updates = BoxStream<'static, Result<Vec<Endpoint>, String>>;

/// A target that has been checked.
pub(super) struct Source {
    pub(super) endpoints: Option<Vec<Entry>>,
    pub(super) updates: Option<Updates>,
}

impl Target {
    /// Several endpoints. Each is text in any of the forms above, or an
    /// [`Endpoint`] with a weight and labels.
    pub fn list(endpoints: impl IntoIterator<Item: Into<Endpoint>>) -> Self {
        let endpoints = collect(endpoints);
        Self { name: join(&endpoints), kind: Kind::List(endpoints) }
    }

    /// Follows the application's own discovery. Each item is the whole set of endpoints: new ones
    /// get traffic and missing ones drain. After an error, an invalid set or the end of the
    /// stream, the last good set stays. `name` stands for the target in telemetry.
    pub fn stream<S, I, E>(name: &str, sets: S) -> Self
    where
        S: Stream<Item = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item: Into<Endpoint>>,
        E: Display,
    {
        let updates = sets.map(|set| set.map(collect).map_err(|error| error.to_string()));
        // Calls wait for the first set, so a panic has to reach them as an error.
        let updates = AssertUnwindSafe(updates)
            .catch_unwind()
            .map(|set| set.unwrap_or_else(|_| Err("the stream panicked".to_owned())));
        Self { name: name.to_owned(), kind: Kind::Updates(updates.boxed()) }
    }

    /// A second target for the same servers. Only a [`Target::stream`] has none.
    pub fn try_clone(&self) -> Option<Self> {
        let kind = match &self.kind {
            Kind::Text => Kind::Text,
            Kind::List(endpoints) => Kind::List(endpoints.clone()),
            Kind::Connector(connector) => Kind::Connector(Arc::clone(connector)),
            Kind::Updates(_) => return None,
        };
        Some(Self { name: self.name.clone(), kind })
    }

    pub(crate) fn with_connector(
        host: &str,
        connector: impl Fn(Uri) -> Connecting + Send + Sync + 'static,
    ) -> Self {
        Self { name: format!("{host}:80"), kind: Kind::Connector(Arc::new(connector)) }
    }

    /// The target with a scheme, as gRFC A66 wants it in metrics.
    pub(crate) fn canonical_name(&self) -> Arc<str> {
        let has_scheme = SCHEMES.iter().any(|scheme| self.name.starts_with(scheme));
        match self.kind {
            Kind::Text | Kind::List(_) if !has_scheme => format!("dns:///{}", self.name).into(),
            _ => self.name.as_str().into(),
        }
    }

    pub(super) fn connector(&self) -> Option<Dialer> {
        let Kind::Connector(connector) = &self.kind else { return None };
        Some(Arc::clone(connector))
    }

    pub(super) fn into_source(self, tls: bool) -> Result<Source, Error> {
        let listed = match self.kind {
            Kind::Updates(updates) => {
                return Ok(Source { endpoints: None, updates: Some(updates) });
            }
            Kind::List(endpoints) => endpoints,
            Kind::Text | Kind::Connector(_) => vec![self.name.into()],
        };
        Ok(Source { endpoints: Some(parse_entries(&listed, tls)?), updates: None })
    }
}

fn collect(endpoints: impl IntoIterator<Item: Into<Endpoint>>) -> Vec<Endpoint> {
    endpoints.into_iter().map(Into::into).collect()
}

fn join(endpoints: &[Endpoint]) -> String {
    endpoints.iter().map(|it| it.address.as_str()).collect::<Vec<_>>().join(",")
}

impl From<String> for Target {
    fn from(name: String) -> Self {
        Self { name, kind: Kind::Text }
    }
}

macro_rules! target_from_text {
    ($($source:ty),*) => {$(
        impl From<$source> for Target {
            fn from(source: $source) -> Self {
                source.to_string().into()
            }
        }
    )*};
}

target_from_text!(&str, &String, SocketAddr, Uri);

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Target").field(&self.name).finish()
    }
}

const SCHEMES: [&str; 7] =
    ["http://", "https://", "dns:", "ipv4:", "ipv6:", "unix:", "unix-abstract:"];

/// One entry of a target, with its weight and labels.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) destination: Destination,
    /// Its address is that of `destination`, as reports spell it.
    pub(super) listed: Arc<Endpoint>,
}

impl Entry {
    /// The entry for one of the addresses that this one's name has.
    pub(super) fn resolved_to(&self, address: SocketAddr) -> Self {
        let (name, listed) = (Some(self.listed.address.clone()), Endpoint::clone(&self.listed));
        Self {
            destination: Destination {
                address: Address::Socket(address),
                ..self.destination.clone()
            },
            listed: Arc::new(Endpoint { address: address.to_string(), name, ..listed }),
        }
    }
}

/// Where an entry is dialled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    /// What requests name as their host.
    pub(super) authority: Authority,
    pub(super) address: Address,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Socket(SocketAddr),
    Name(String, u16),
    Unix(PathBuf),
    UnixAbstract(String),
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(address) => address.fmt(f),
            Self::Name(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::UnixAbstract(name) => write!(f, "unix-abstract:{name}"),
        }
    }
}

/// Reads a list of endpoints. `tls` says whether the channel has TLS settings.
pub fn parse(target: &str, tls: bool) -> Result<Vec<Destination>, Error> {
    let invalid = |entry: &str, reason| Error::InvalidTarget { target: entry.to_owned(), reason };
    let mut in_address_list = false;
    let entries = target.split(',').map(str::trim).map(|entry| {
        parse_entry(entry, tls, &mut in_address_list).map_err(|reason| invalid(entry, reason))
    });
    entries.collect()
}

/// [`parse`] for the application's endpoints. They are read as one list, since a scheme can cover
/// the addresses after it.
pub(super) fn parse_entries(listed: &[Endpoint], tls: bool) -> Result<Vec<Entry>, Error> {
    let owners = listed.iter().flat_map(|owner| owner.address.split(',').map(move |_| owner));
    let entries = parse(&join(listed), tls)?.into_iter().zip(owners).map(|(destination, owner)| {
        check_weight(owner.weight).map_err(|it| it.in_endpoint(&owner.address))?;
        let listed = Endpoint { address: destination.address.to_string(), ..owner.clone() };
        Ok(Entry { destination, listed: Arc::new(listed) })
    });
    entries.collect()
}

/// The path in `unix:path` or `unix://path`.
pub(crate) fn unix_path(text: &str) -> Option<&str> {
    text.strip_prefix("unix:").map(|path| path.strip_prefix("//").unwrap_or(path))
}

/// `in_address_list` says whether the last scheme was `ipv4:` or `ipv6:`, which head a list.
fn parse_entry(entry: &str, tls: bool, in_address_list: &mut bool) -> Result<Destination, String> {
    let is_listed = mem::take(in_address_list);
    if let Some(path) = unix_path(entry) {
        if path.is_empty() {
            return Err("the socket's path is missing".to_owned());
        }
        let authority = Authority::from_static("localhost");
        return Ok(Destination { authority, address: Address::Unix(path.into()) });
    }
    if let Some(name) = entry.strip_prefix("unix-abstract:") {
        if name.is_empty() {
            return Err("the socket's name is missing".to_owned());
        }
        if !cfg!(target_os = "linux") {
            return Err("only Linux has abstract sockets".to_owned());
        }
        let authority = Authority::from_static("localhost");
        return Ok(Destination { authority, address: Address::UnixAbstract(name.to_owned()) });
    }
    let (scheme, rest) = entry.split_once(':').unwrap_or_default();
    match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//")) {
        ("http", Some(_)) if tls => Err("it says plain text, but the channel has TLS".to_owned()),
        ("https", Some(_)) if !tls => {
            Err("it needs TLS: enable the `tls` feature and give the builder `.tls(..)`".to_owned())
        }
        ("http", Some(rest)) => parse_host(rest.strip_suffix('/').unwrap_or(rest), Some(80)),
        ("https", Some(rest)) => parse_host(rest.strip_suffix('/').unwrap_or(rest), Some(443)),
        ("dns", Some(rest)) => match rest.strip_prefix('/') {
            Some(host) => parse_host(host, Some(443)),
            None => Err("naming a DNS server is not supported: write dns:///host:port".to_owned()),
        },
        // `dns:53` is a host called `dns`.
        ("dns", None) if rest.parse::<u16>().is_err() => parse_host(rest, Some(443)),
        ("ipv4" | "ipv6", None) if rest.parse::<u16>().is_err() => {
            *in_address_list = true;
            parse_listed(rest)
        }
        (_, Some(_)) => Err(format!("the scheme must be one of {}", SCHEMES.join(" "))),
        _ if is_listed => {
            *in_address_list = true;
            parse_listed(entry)
        }
        _ => parse_host(entry, None),
    }
}

/// An address under `ipv4:` or `ipv6:`, which needs brackets only if it has a port.
fn parse_listed(address: &str) -> Result<Destination, String> {
    match address.parse::<Ipv6Addr>() {
        Ok(_) => parse_host(&format!("[{address}]"), Some(443)),
        Err(_) => parse_host(address, Some(443)),
    }
}

fn parse_host(text: &str, default_port: Option<u16>) -> Result<Destination, String> {
    if text.parse::<Ipv6Addr>().is_ok() {
        return Err("an IPv6 address needs brackets and a port, as in [::1]:50051".to_owned());
    }
    if text.contains(['/', '?', '#', '@']) {
        return Err("only a host and port may be given, with no path or user".to_owned());
    }
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, Some(port)),
        None => (text, None),
    };
    if host.is_empty() {
        return Err("the host is missing".to_owned());
    }
    let authority: Authority = text.parse().map_err(|error| format!("bad host: {error}"))?;
    let port = match port {
        Some(port) => port.parse().ok().filter(|port| *port != 0),
        None => Some(default_port.ok_or("the port is missing, as in host:50051")?),
    };
    let port = port.ok_or("the port must be from 1 to 65535")?;

    let is_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let address = match format!("{host}:{port}").parse() {
        Ok(address) => Address::Socket(address),
        Err(_) if host.chars().all(is_name) => Address::Name(host.to_owned(), port),
        Err(_) => return Err(format!("{host:?} is neither an IP address nor a host name")),
    };
    Ok(Destination { authority, address })
}

impl Destination {
    /// The name that a certificate must carry, unless the TLS settings give another.
    #[cfg(feature = "tls")]
    pub(super) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }
}
