//! Turns a target into addresses, and keeps the pool's backends in step with them.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{self, StreamExt};
use tokio::time::{sleep, timeout};

use super::backend::Backoff;
use super::pool::Pool;
use super::target::{self, Endpoint, Place, Source};
use crate::contain::contain_io;

pub(crate) type Resolver =
    Box<dyn Fn(String, u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

/// However many connections fail, names are looked up at most this often.
const MIN_REFRESH: Duration = Duration::from_secs(1);

/// The last good addresses of each name.
type Known = HashMap<Place, Vec<SocketAddr>>;

pub(super) async fn follow(pool: &Arc<Pool>, source: Source) {
    let mut updates = source.updates.unwrap_or_else(|| stream::empty().boxed());
    let (mut endpoints, mut known) = (source.endpoints, Known::new());
    loop {
        let current = async {
            if let Some(endpoints) = &endpoints {
                keep_resolved(pool, endpoints, &mut known).await;
            }
            std::future::pending().await
        };
        let next = async {
            while let Some(update) = updates.next().await {
                match update.and_then(|list| parse_update(pool, &list)) {
                    Ok(endpoints) => return endpoints,
                    Err(error) => {
                        tracing::warn!(error, "discovery failed, so the last endpoints stay");
                        pool.resolution_failed(format!("discovery failed: {error}"));
                    }
                }
            }
            if endpoints.is_none() {
                pool.resolution_failed("discovery ended before it gave any endpoints".to_owned());
            }
            std::future::pending().await
        };
        endpoints = Some(tokio::select! { never = current => never, next = next => next });
    }
}

fn parse_update(pool: &Pool, list: &str) -> Result<Vec<Endpoint>, String> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    target::parse(list, pool.settings.uses_tls()).map_err(|error| error.to_string())
}

/// Gives the pool the addresses of `endpoints`. Returns at once unless there are names to refresh.
async fn keep_resolved(pool: &Arc<Pool>, endpoints: &[Endpoint], known: &mut Known) {
    // A connector is given the name, which may mean nothing to DNS.
    let is_name =
        |place: &&Place| matches!(place, Place::Name(..)) && pool.settings.connector.is_none();
    let names: Vec<_> = endpoints.iter().map(|endpoint| &endpoint.place).filter(is_name).collect();
    known.retain(|name, _| names.contains(&name));
    let mut backoff = Backoff::new(&pool.settings);
    loop {
        let mut failure = None;
        for (name, found) in
            names.iter().zip(join_all(names.iter().map(|name| look_up(pool, name))).await)
        {
            match found {
                Ok(addresses) => _ = known.insert((*name).clone(), addresses),
                Err(error) => {
                    tracing::warn!(%name, %error, "lookup failed, so the last addresses stay");
                    failure = Some(format!("cannot resolve {name}: {error}"));
                }
            }
        }
        let addresses = endpoints.iter().flat_map(|endpoint| {
            if !names.contains(&&endpoint.place) {
                return vec![endpoint.clone()];
            }
            let at = |address: &SocketAddr| Endpoint {
                place: Place::Socket(*address),
                ..endpoint.clone()
            };
            known.get(&endpoint.place).into_iter().flatten().map(at).collect()
        });
        let if_none = failure.clone().unwrap_or_else(|| "the target has no endpoints".to_owned());
        pool.set_endpoints(addresses.collect(), if_none);
        if names.is_empty() {
            return;
        }

        let refresh = pool.settings.dns_refresh;
        if failure.is_some() {
            sleep(backoff.next().min(refresh)).await;
        } else {
            backoff = Backoff::new(&pool.settings);
            sleep(MIN_REFRESH.min(refresh)).await;
            _ = timeout(refresh.saturating_sub(MIN_REFRESH), pool.refresh.notified()).await;
        }
    }
}

async fn look_up(pool: &Pool, name: &Place) -> io::Result<Vec<SocketAddr>> {
    let Place::Name(host, port) = name else { return Ok(Vec::new()) };
    let lookup = async {
        match &pool.settings.resolver {
            Some(resolver) => resolver(host.clone(), *port).await,
            None => Ok(tokio::net::lookup_host((host.as_str(), *port)).await?.collect()),
        }
    };
    let addresses =
        timeout(pool.settings.connect_timeout, contain_io("the resolver", lookup)).await??;
    if addresses.is_empty() {
        return Err(io::Error::other("it has no addresses"));
    }
    Ok(addresses)
}
