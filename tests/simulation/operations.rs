//! What befalls the servers, one thing at a time. Only a crash or a cut excuses any call.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join;
use retune_tests::{millis, secs};
use tokio::time::sleep;

use crate::faults::RECOVERY;
use crate::fleet::{Fleet, ZONES};
use crate::routing::any_weight;
use crate::traffic::{LONGEST_TIMEOUT, burst, pause};

/// No call outlasts it.
const GRACE: Duration = LONGEST_TIMEOUT.saturating_add(secs(1));

/// Until the news of a lost connection has reached every client.
const NEWS: Duration = millis(10);

pub async fn run(fleet: &Fleet, mut rng: Rng) {
    for _ in 0..rng.u8(1..=3) {
        pause(&mut rng, 200..5_000).await;
        match (rng.u8(..10), fleet.hosts.len()) {
            (0, 2..) => rolling_restart(fleet, &mut rng).await,
            (1 | 2, 2..) => restart_all_but_one(fleet, &mut rng).await,
            (3, 2..) => hasty_restart(fleet, &mut rng).await,
            (6, 2..) => report_unwell(fleet, &mut rng).await,
            (8 | 9, 2..) => drain(fleet, &mut rng).await,
            (4 | 5, _) => crash(fleet, &mut rng).await,
            _ => change_address(fleet, &mut rng).await,
        }
    }
}

async fn rolling_restart(fleet: &Fleet, rng: &mut Rng) {
    fleet.ledger.tell("rolling restart", "");
    for server in fleet.any_servers(rng, 3) {
        let calls = burst(fleet, rng.fork(), 4, millis(10));
        join(calls, stop_each(fleet, rng, &[server], GRACE)).await;
        pause(rng, 1..1_500).await;
        fleet.start_server(server);
        pause(rng, 50..500).await;
    }
}

/// A request can then be refused by one server after another.
async fn restart_all_but_one(fleet: &Fleet, rng: &mut Rng) {
    fleet.ledger.tell("restart of all but one", "");
    let servers = fleet.any_servers(rng, fleet.hosts.len() - 1);
    join(burst(fleet, rng.fork(), 16, millis(16)), stop_each(fleet, rng, &servers, GRACE)).await;
    pause(rng, 1..2_000).await;
    servers.into_iter().for_each(|server| fleet.start_server(server));
}

async fn hasty_restart(fleet: &Fleet, rng: &mut Rng) {
    fleet.ledger.tell("hasty restart", "");
    let (server, grace) = (fleet.any_servers(rng, 1), millis(rng.u64(0..100)));
    join(burst(fleet, rng.fork(), 6, millis(10)), async {
        stop_each(fleet, rng, &server, grace).await;
        fleet.ledger.excuse(None, fleet.ledger.now() + grace, grace + NEWS);
    })
    .await;
    pause(rng, 100..1_000).await;
    fleet.start_server(server[0]);
}

/// The stops are within a round trip of each other.
async fn stop_each(fleet: &Fleet, rng: &mut Rng, servers: &[usize], grace: Duration) {
    for &server in servers {
        pause(rng, 1..8).await;
        fleet.stop_server(server, grace);
    }
}

async fn crash(fleet: &Fleet, rng: &mut Rng) {
    let count = rng.usize(1..=fleet.hosts.len());
    let (servers, outage) = (fleet.any_servers(rng, count), rng.choice([100, 700, 4_000]).unwrap());
    burst(fleet, rng.fork(), 5, millis(10)).await;

    fleet.ledger.tell("crash", format_args!("servers {servers:?}"));
    let crashed = fleet.ledger.now();
    fleet.network.links(|link| servers.contains(&link.server)).iter().for_each(|link| link.reset());
    servers.iter().for_each(|&server| fleet.stop_server(server, Duration::ZERO));
    fleet.ledger.excuse(None, crashed, NEWS);
    join(burst(fleet, rng.fork(), 4, millis(outage / 2)), sleep(millis(outage))).await;

    servers.iter().for_each(|&server| fleet.start_server(server));
    if count == fleet.hosts.len() {
        let recovery = if outage <= 100 { millis(100) } else { RECOVERY };
        fleet.ledger.excuse(None, crashed, recovery);
        sleep(recovery + millis(1)).await;
    }
    burst(fleet, rng.fork(), 3, millis(10)).await;
}

/// The server goes on serving whoever does not ask.
async fn report_unwell(fleet: &Fleet, rng: &mut Rng) {
    let server = rng.usize(..fleet.hosts.len());
    fleet.ledger.tell("unwell", format_args!("server {server}"));
    fleet.hosts[server].health.set_unwell(true);
    let known = fleet.ledger.now() + millis(100);
    burst(fleet, rng.fork(), 12, secs(1)).await;
    fleet.hosts[server].health.set_unwell(false);
    fleet.ledger.entries().unwell.push((server, known..=fleet.ledger.now()));
}

/// Discovery takes a server out of rotation, and brings it back with any weight and zone.
async fn drain(fleet: &Fleet, rng: &mut Rng) {
    let server = rng.usize(..fleet.hosts.len());
    fleet.ledger.tell("drain", format_args!("server {server}"));
    fleet.hosts[server].weight_and_zone.lock().unwrap().0 = 0.0;
    fleet.announce();
    let known = fleet.ledger.now() + NEWS;
    burst(fleet, rng.fork(), 12, secs(1)).await;
    fleet.ledger.entries().drained.push((server, known..=fleet.ledger.now()));
    pause(rng, 1..100).await;
    *fleet.hosts[server].weight_and_zone.lock().unwrap() =
        (any_weight(rng), rng.choice(ZONES).unwrap());
    fleet.announce();
}

async fn change_address(fleet: &Fleet, rng: &mut Rng) {
    let count = rng.usize(1..=fleet.hosts.len());
    let servers = fleet.any_servers(rng, count);
    fleet.ledger.tell("change of address", format_args!("servers {servers:?}"));
    join(burst(fleet, rng.fork(), 8, millis(20)), async {
        pause(rng, 1..15).await;
        for server in servers {
            *fleet.hosts[server].addresses.lock().unwrap() =
                vec![fleet.network.new_address(server)];
        }
        fleet.announce();
    })
    .await;
}
