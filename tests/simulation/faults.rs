//! What befalls the network and the application, whatever the servers are going through.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join;
use retune_tests::{millis, secs};
use tokio::time::{Instant, sleep};

use crate::fleet::{Fleet, KEEPALIVE};
use crate::handler::Sickness;
use crate::invariants::TIMER_SLACK;
use crate::link::Link;
use crate::overload;
use crate::traffic::{burst, insist, pause};

/// How soon the manual has calls succeed again, once a server can be reached.
pub const RECOVERY: Duration = secs(1);

pub async fn run(fleet: &Fleet, mut rng: Rng) {
    pause(&mut rng, 200..8_000).await;
    // Half of them strike every server, since a channel soon learns to avoid one.
    let count = if rng.bool() { fleet.hosts.len() } else { rng.usize(1..=fleet.hosts.len()) };
    let client = fleet.any_client(&mut rng);
    let (servers, began) = (fleet.any_servers(&mut rng, count), fleet.ledger.now());
    let kind = rng.u8(..8);
    match kind {
        0 | 1 => partition(fleet, &mut rng, client, &servers).await,
        2 | 3 => silence(fleet, client, &servers).await,
        4 => sickness(fleet, &mut rng, &servers).await,
        5 => return overload::run(fleet, &mut rng, &servers).await,
        _ => return,
    }
    fleet.ledger.excuse((kind != 4).then_some(client), began, RECOVERY);
    sleep(RECOVERY + millis(1)).await;
    burst(fleet, rng, 5, millis(50)).await;
}

/// Nothing passes for a while, new dials included, and then everything does.
async fn partition(fleet: &Fleet, rng: &mut Rng, client: usize, servers: &[usize]) {
    let length = millis(rng.choice([600, 2_500, 2_500, 6_000]).unwrap());
    fleet.ledger.tell("partition", format_args!("client {client}, {servers:?}, for {length:?}"));
    servers.iter().for_each(|&server| fleet.network.set_parted(client, server, true));
    // Requests that their callers have given up must not pile up behind the link.
    let (bytes, gap) = if rng.bool() { (500 << 10, millis(70)) } else { (10, millis(300)) };
    let calls = length.div_duration_f64(gap) as u32;
    join(insist(fleet, client, bytes, calls, gap), sleep(length)).await;
    servers.iter().for_each(|&server| fleet.network.set_parted(client, server, false));
}

/// Open links go silent for good, as when a gateway forgets them. New ones work.
async fn silence(fleet: &Fleet, client: usize, servers: &[usize]) {
    fleet.ledger.tell("silence", format_args!("client {client}, {servers:?}"));
    let links = fleet.network.links(|link| link.client == client && servers.contains(&link.server));
    links.iter().for_each(|link| link.set_stalled(true));
    let ping_is_due = Instant::now() + KEEPALIVE.interval;

    // The calls are short and far apart, so that a timer seldom finds one open.
    fleet.clients[client].is_idle.store(true, SeqCst);
    for _ in 0..8 {
        if links.iter().any(|link| link.closed_by_client().is_none()) {
            insist(fleet, client, 10, 1, millis(730)).await;
        }
    }
    fleet.clients[client].is_idle.store(false, SeqCst);
    for link in links {
        check_was_given_up(fleet, &link, ping_is_due);
        link.reset();
    }
}

/// A link that is used after a quiet interval has only the ping's timeout left.
fn check_was_given_up(fleet: &Fleet, link: &Link, ping_is_due: Instant) {
    let Some(used) = link.first_unheard_write(ping_is_due + TIMER_SLACK) else { return };
    let kept = link.closed_by_client().unwrap_or_else(Instant::now) - used;
    let what = || format!("a silent link to server {} was kept for {kept:?}", link.server);
    fleet.ledger.require(kept <= KEEPALIVE.timeout + TIMER_SLACK, what);
}

async fn sickness(fleet: &Fleet, rng: &mut Rng, servers: &[usize]) {
    let sickness = rng.choice([Sickness::Fails, Sickness::Hangs]);
    fleet.ledger.tell("sickness", format_args!("{servers:?}, {sickness:?}"));
    let set = |sickness| {
        for &server in servers {
            *fleet.hosts[server].handler.sickness.lock().unwrap() = sickness;
        }
    };
    set(sickness);
    burst(fleet, rng.fork(), 16, secs(1)).await;
    set(None);
}
