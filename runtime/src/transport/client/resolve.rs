//! Turns a target into addresses. Each name is looked up by itself, so a slow one holds up no other.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, mem};

use futures_util::stream::{self, Stream, StreamExt};

use super::Settings;
use super::subscriptions::{Subscription, Subscriptions};
use super::target::{self, Address, Entry, Source, Updates};
use crate::balance::subchannel_states::Lookup;
use crate::contain::contain_io;
use crate::policy::Endpoint;
use crate::rt::{self, Instant, sleep, timeout, watch};

/// However many connections or calls fail, a name is looked up at most this often.
const MIN_REFRESH: Duration = Duration::from_secs(1);

/// Discovery that is always ready gets this many turns before the channel acts.
const MAX_UPDATES: usize = 1024;

/// Each name, and discovery, logs at most one failure in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

type Found = Result<Vec<SocketAddr>, String>;

pub(super) struct Resolution {
    settings: Arc<Settings>,
    /// The application's discovery, until it ends.
    updates: Option<Updates>,
    /// The last good set, with names as they were written.
    entries: Option<Vec<Entry>>,
    /// `entries` has changed, or has yet to be followed.
    is_new: bool,
    discovery_failure: Option<String>,
    discovery_log: LogLimit,
    /// This map is never iterated, since its order differs from run to run.
    names: HashMap<Address, Name>,
    lookups: Subscriptions<(Address, Found)>,
    resolve_now: watch::Sender<()>,
}

struct Name {
    /// The addresses of the last lookup that succeeded.
    addresses: Vec<SocketAddr>,
    /// The result of the last lookup.
    outcome: Option<Result<(), String>>,
    log: LogLimit,
    _lookups: Subscription,
}

/// Holds when a failure was last logged.
#[derive(Default)]
struct LogLimit(Option<Instant>);

impl LogLimit {
    fn allows_one(&mut self) -> bool {
        let now = rt::now();
        let is_due = self.0.is_none_or(|last| now - last >= LOG_INTERVAL);
        if is_due {
            self.0 = Some(now);
        }
        is_due
    }
}

/// Each field is `None` if that part has not changed.
pub(super) struct Change {
    /// Every address, in the target's order.
    pub(super) endpoints: Option<Vec<Entry>>,
    pub(super) lookup: Option<Lookup>,
}

impl Resolution {
    pub(super) fn new(Source { endpoints, updates }: Source, settings: Arc<Settings>) -> Self {
        Self {
            settings,
            updates,
            entries: endpoints,
            is_new: true,
            discovery_failure: None,
            discovery_log: LogLimit::default(),
            names: HashMap::new(),
            lookups: Subscriptions::default(),
            resolve_now: watch::Sender::new(()),
        }
    }

    /// Drops everything that belongs to the current runtime. The next poll starts the lookups
    /// again.
    pub(super) fn suspend(self) -> Self {
        Self { is_new: true, names: HashMap::new(), lookups: Subscriptions::default(), ..self }
    }

    /// Has the names looked up as soon as [`MIN_REFRESH`] allows.
    pub(super) fn resolve_now(&self) {
        self.resolve_now.send_replace(());
    }

    pub(super) fn poll_change(&mut self, cx: &mut Context<'_>) -> Poll<Change> {
        // Every update that is ready is taken, so that no call fails on a set that has been
        // replaced.
        let updates = (0..MAX_UPDATES).take_while(|_| self.poll_discovery(cx).is_ready());
        let mut has_changed = updates.count() > 0;
        let mut has_new_addresses = mem::take(&mut self.is_new);
        if has_new_addresses {
            self.follow_names();
        }
        let mut has_looked_up = false;
        while let Poll::Ready(Some((address, found))) = self.lookups.poll_next_unpin(cx) {
            let Some(name) = self.names.get_mut(&address) else { continue };
            if let Err(error) = &found
                && name.log.allows_one()
            {
                if name.addresses.is_empty() {
                    tracing::warn!(error, "a lookup failed, and the name has no addresses yet");
                } else {
                    tracing::warn!(error, "a lookup failed, so the last addresses stay");
                }
            }
            let outcome = Some(found.map(|addresses| has_new_addresses |= name.set(addresses)));
            has_changed |= mem::replace(&mut name.outcome, outcome) != name.outcome;
            has_looked_up = true;
        }
        has_changed |= has_new_addresses;
        // Even a repeated failure is reported, since calls that still wait bring the next lookup
        // forward.
        if !has_changed && !has_looked_up {
            return Poll::Pending;
        }
        let (endpoints, lookup) =
            (has_new_addresses.then(|| self.endpoints()), has_changed.then(|| self.lookup()));
        Poll::Ready(Change { endpoints, lookup })
    }

    fn poll_discovery(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(updates) = &mut self.updates else { return Poll::Pending };
        let Some(update) = std::task::ready!(updates.poll_next_unpin(cx)) else {
            self.updates = None;
            let too_soon = "discovery ended before it gave any endpoints";
            self.discovery_failure = self.entries.is_none().then(|| too_soon.to_owned());
            return Poll::Ready(());
        };
        let parse = |set: Vec<Endpoint>| match &set[..] {
            [] => Ok(Vec::new()),
            [only] if only.address.is_empty() => Ok(Vec::new()),
            set => {
                target::parse_entries(set, self.settings.uses_tls()).map_err(|it| it.to_string())
            }
        };
        match update.and_then(parse) {
            Ok(entries) => {
                (self.entries, self.is_new, self.discovery_failure) = (Some(entries), true, None);
            }
            Err(error) => {
                if self.discovery_log.allows_one() {
                    if self.entries.is_none() {
                        tracing::warn!(error, "discovery failed, and has given no endpoints yet");
                    } else {
                        tracing::warn!(error, "discovery failed, so the last endpoints stay");
                    }
                }
                self.discovery_failure = Some(format!("discovery failed: {error}"));
            }
        }
        Poll::Ready(())
    }

    /// Starts the lookups of new names, and ends those of names that have gone.
    fn follow_names(&mut self) {
        let mut old = mem::take(&mut self.names);
        // A connector is given the name, which may mean nothing to DNS.
        let entries = self.entries.iter().flatten().filter(|_| self.settings.connector.is_none());
        for address in entries.map(|entry| &entry.destination.address) {
            let Address::Name(host, port) = address else { continue };
            self.names.entry(address.clone()).or_insert_with(|| {
                old.remove(address).unwrap_or_else(|| {
                    let (settings, resolve_now) =
                        (Arc::clone(&self.settings), self.resolve_now.subscribe());
                    let lookups =
                        self.lookups.add(lookups(host.clone(), *port, settings, resolve_now));
                    Name {
                        addresses: Vec::new(),
                        outcome: None,
                        log: LogLimit::default(),
                        _lookups: lookups,
                    }
                })
            });
        }
    }

    fn endpoints(&self) -> Vec<Entry> {
        let addresses = |entry: &Entry| match self.names.get(&entry.destination.address) {
            Some(name) => name.addresses.iter().map(|it| entry.resolved_to(*it)).collect(),
            None => vec![entry.clone()],
        };
        self.entries.iter().flatten().flat_map(addresses).collect()
    }

    fn lookup(&self) -> Lookup {
        let names = || {
            self.entries.iter().flatten().filter_map(|it| self.names.get(&it.destination.address))
        };
        let has_set = self.entries.is_some() || self.discovery_failure.is_some();
        let failure = names().find_map(|name| name.outcome.as_ref()?.as_ref().err());
        Lookup {
            is_complete: has_set && names().all(|name| name.outcome.is_some()),
            failure: failure.or(self.discovery_failure.as_ref()).cloned(),
        }
    }
}

impl Name {
    /// Returns whether the addresses changed. DNS servers rotate their answers, so a new order is
    /// no change.
    fn set(&mut self, addresses: Vec<SocketAddr>) -> bool {
        let sorted = |addresses: &[SocketAddr]| {
            let mut sorted = addresses.to_vec();
            sorted.sort_unstable();
            sorted
        };
        let differs = sorted(&addresses) != sorted(&self.addresses);
        if differs {
            self.addresses = addresses;
        }
        differs
    }
}

/// The results of looking one name up, now and for as long as they are read.
fn lookups(
    host: String,
    port: u16,
    settings: Arc<Settings>,
    resolve_now: watch::Receiver<()>,
) -> impl Stream<Item = (Address, Found)> {
    let first = (resolve_now, settings.redial_policy().background, Duration::ZERO, Duration::ZERO);
    stream::unfold(first, move |(mut resolve_now, mut backoff, earliest, latest)| {
        let (host, settings) = (host.clone(), Arc::clone(&settings));
        async move {
            if !latest.is_zero() {
                sleep(earliest).await;
                _ = timeout(latest - earliest, resolve_now.changed()).await;
            }
            resolve_now.mark_unchanged();
            let found = look_up(&host, port, &settings).await;
            let (name, redial_policy) = (Address::Name(host, port), settings.redial_policy());
            let latest = match &found {
                Ok(_) => {
                    backoff = redial_policy.background;
                    settings.dns_refresh
                }
                Err(_) => backoff.next().min(settings.dns_refresh),
            };
            let is_fixed = found.is_err() && redial_policy.on_demand.is_none();
            let earliest = if is_fixed { latest } else { MIN_REFRESH.min(latest) };
            let found = found.map_err(|error| format!("cannot resolve {name}: {error}"));
            Some(((name, found), (resolve_now, backoff, earliest, latest)))
        }
    })
}

async fn look_up(host: &str, port: u16, settings: &Settings) -> io::Result<Vec<SocketAddr>> {
    let lookup = async {
        match &settings.resolver {
            Some(resolver) => resolver(host.to_owned(), port).await,
            None => Ok(tokio::net::lookup_host((host, port)).await?.collect()),
        }
    };
    let limit = settings.connect_timeout;
    let addresses = timeout(limit, contain_io("the resolver", lookup))
        .await
        .map_err(|_| io::Error::other(format!("no answer within {limit:?}")))??;
    if addresses.is_empty() {
        return Err(io::Error::other("it has no addresses"));
    }
    Ok(addresses)
}
