//! One more client, which visits a healthy fleet while the steady calls and the updates go on.
//! Nothing that it does excuses another client's call.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use retune::Channel;
use retune_tests::{methods, millis, secs};
use tokio::task::yield_now;
use tokio::time::sleep;
use tonic::Code;

use crate::bare::{BareClient, Habit};
use crate::caller;
use crate::fleet::{Fleet, SMALL_BUDGET};
use crate::ledger::{Excuse, VISITOR};
use crate::link::{Link, Socket};
use crate::script::Method::*;
use crate::script::{Reception, Script};
use crate::traffic::{LONGEST_TIMEOUT, burst, pause};

pub const HUNG_AMONG_SHEDDING: &str = "visit: one backend hangs while the others shed";
pub const GREEDY: &str = "visit: a greedy client";
pub const NEVER_READS: &str = "visit: a client that never reads";
pub const CANCELS_LATE: &str = "visit: a client that cancels after the handler has finished";
pub const NEVER_RESENDS: &str = "visit: a client that never resends";
pub const REFUSED: &str = "visit: a client whose other backends refuse every stream";
pub const KINDS: [&str; 6] =
    [HUNG_AMONG_SHEDDING, GREEDY, NEVER_READS, CANCELS_LATE, NEVER_RESENDS, REFUSED];

/// The number of the ordinary client that calls the same server as the greedy one.
pub const NEIGHBOUR: usize = VISITOR - 1;

pub async fn run(fleet: &Fleet, mut rng: Rng) {
    let (server, has_several) = (rng.usize(..fleet.hosts.len()), fleet.hosts.len() > 1);
    let tell = |kind| fleet.ledger.tell(kind, format_args!("server {server}"));
    match rng.u8(..20) {
        0 if has_several => {
            tell(HUNG_AMONG_SHEDDING);
            hung_among_shedding(fleet, &mut rng, server).await;
        }
        1..=4 if fleet.has_small_budget() && !fleet.limits_streams() => {
            tell(GREEDY);
            greedy(fleet, &mut rng, server).await;
        }
        5 => {
            tell(NEVER_READS);
            never_reads(fleet, &mut rng, server).await;
        }
        6 => {
            tell(CANCELS_LATE);
            cancels_late(fleet, &mut rng, server).await;
        }
        7 | 8 if has_several => {
            tell(NEVER_RESENDS);
            never_resends(fleet, &mut rng, server).await;
        }
        9 => {
            tell(REFUSED);
            refused(fleet, server).await;
        }
        _ => {}
    }
}

/// The visitor is a channel on its defaults. No deadline passes while it makes its calls, so the
/// balancer has only the hung backend's open calls to go by.
async fn hung_among_shedding(fleet: &Fleet, rng: &mut Rng, hung: usize) {
    const CALLS: usize = 200;
    let (network, began) = (fleet.network.clone(), fleet.ledger.now());
    let addresses: Vec<_> = (0..fleet.hosts.len()).map(|server| fleet.address(server)).collect();
    let channel = Channel::builder(addresses.join(",")).methods(methods());
    let channel = channel.connector(move |uri| network.clone().dial(VISITOR, uri)).build().unwrap();
    channel.connect().await.unwrap();
    sleep(millis(50)).await;

    let code = rng.choice([Code::ResourceExhausted, Code::Unavailable]).unwrap();
    for _ in 0..CALLS {
        let reception = Reception { hangs_on: Some(hung), refusal: rng.bool().then_some(code) };
        let script = Script { reception, ..Script::new(Get, secs(3)) };
        caller::start_on(&fleet.ledger, VISITOR, channel.clone(), script);
        sleep(millis(10)).await;
    }
    channel.stop(LONGEST_TIMEOUT).await;

    let during = began..=fleet.ledger.now();
    let stuck = {
        let mut entries = fleet.ledger.entries();
        entries.excuses.push(Excuse { client: Some(VISITOR), during, also: Some(code) });
        let calls = entries.calls.iter().filter(|call| call.client == VISITOR);
        calls.filter(|call| call.runs.iter().any(|run| run.server == hung)).count()
    };
    let what = || format!("a hung backend got {stuck} of {CALLS} calls");
    fleet.ledger.require(stuck * 20 < CALLS, what);
}

/// The visitor's uploads are unread, and more than the server's budget. Each is smaller than the
/// requests that its neighbour sends meanwhile.
async fn greedy(fleet: &Fleet, rng: &mut Rng, server: usize) {
    let client = BareClient::connect(fleet, server).await;
    let (work, patience) = (secs(3), Some(secs(2)));
    let upload = Script { bytes: 60_000, work, patience, ..Script::new(Upload, secs(4)) };
    let uploads = (0..SMALL_BUDGET / upload.bytes + 10).map(|_| client.start(upload, Habit::Reads));
    let uploads: Vec<_> = uploads.flatten().collect();
    // The fleet's own channels may pick other servers, so this one has no other.
    let network = fleet.network.clone();
    let neighbour = Channel::builder(fleet.address(server)).methods(methods());
    let neighbour = neighbour.connector(move |uri| network.clone().dial(NEIGHBOUR, uri));
    let neighbour = neighbour.build().unwrap();
    sleep(millis(400)).await;
    // An upload waits unread while its handler works, so it takes the server past its budget.
    let put = Script { bytes: 100_000, ..Script::new(Put, secs(2)) };
    let brief = Script { bytes: 64_000, work: millis(30), ..Script::new(Upload, secs(2)) };
    for script in [put, brief].repeat(4) {
        caller::start_on(&fleet.ledger, NEIGHBOUR, neighbour.clone(), script);
        pause(rng, 60..150).await;
    }
    join_all(uploads).await;
    neighbour.stop(LONGEST_TIMEOUT).await;
}

/// Each reply is more than the visitor's window. The server must reset the stream at its deadline,
/// whether or not the handler has finished by then.
async fn never_reads(fleet: &Fleet, rng: &mut Rng, server: usize) {
    // If the replies shared a small window, each reset would let the next one move.
    let mut builder = h2::client::Builder::new();
    builder.initial_connection_window_size(1 << 20);
    let client = BareClient::connect_with(fleet, server, &builder).await;
    let calls = [Put, Download, Put, Download].map(|method| {
        let timeout = millis(rng.u64(500..1_500));
        let script = Script { bytes: 150_000, absence: timeout, ..Script::new(method, timeout) };
        client.start(script, Habit::NeverReads)
    });
    join(join_all(calls.into_iter().flatten()), burst(fleet, rng.fork(), 4, secs(1))).await;
}

/// Part of each reply is behind the visitor's window when it cancels. There are more such calls
/// than any seed's limit of streams, so if their streams leaked, the last call would be refused.
async fn cancels_late(fleet: &Fleet, rng: &mut Rng, server: usize) {
    let client = BareClient::connect(fleet, server).await;
    let reply = |method| Script { bytes: 70_000, ..Script::new(method, secs(2)) };
    let mut scripts = vec![Script { ends_early: true, ..reply(Chat) }; 20];
    scripts.extend([reply(Put), reply(Download)]);
    rng.shuffle(&mut scripts);
    let calls = scripts.into_iter().map(|script| (script, Habit::CancelsLate));
    for (script, habit) in calls.chain([(reply(Put), Habit::Reads)]) {
        // The connection may have reached its age.
        let Some(call) = client.start(script, habit) else { return };
        call.await.unwrap();
    }
}

/// The visitor's requests cross the GOAWAY of a graceful stop, and each must be served.
async fn never_resends(fleet: &Fleet, rng: &mut Rng, server: usize) {
    const GAP: Duration = millis(2);
    let client = BareClient::connect(fleet, server).await;
    let (stop_after, mut calls) = (rng.usize(..6), Vec::new());
    // These are fewer than any seed's limit of streams, so none waits in the client.
    for sent in 0..9 {
        // The connection first reads what has just arrived. Otherwise it could answer the stop's
        // ping before it writes this request.
        yield_now().await;
        calls.extend(client.start(Script::new(Put, secs(2)), Habit::Reads));
        if sent == stop_after {
            fleet.stop_server(server, LONGEST_TIMEOUT + secs(1));
        }
        sleep(GAP).await;
    }
    join_all(calls).await;
    fleet.start_server(server);
}

/// Three of the visitor's four backends refuse every stream, as other servers do while they stop.
/// A request that none of them took must be resent until it reaches `server`.
async fn refused(fleet: &Fleet, server: usize) {
    let network = fleet.network.clone();
    let target = format!("refuses:1,refuses:2,refuses:3,{}", fleet.address(server));
    let channel = Channel::builder(target).methods(methods()).connector(move |uri: http::Uri| {
        let network = network.clone();
        async move {
            if uri.host() != Some("refuses") {
                return network.dial(VISITOR, uri).await;
            }
            let (_, near, far) = Link::open(VISITOR, server, millis(1));
            tokio::spawn(refuse_every_stream(far));
            Ok(near)
        }
    });
    let channel = channel.build().unwrap();
    channel.connect().await.unwrap();
    sleep(millis(50)).await;
    for _ in 0..6 {
        caller::start_on(&fleet.ledger, VISITOR, channel.clone(), Script::new(Put, secs(2)));
    }
    sleep(millis(1)).await;
    channel.stop(LONGEST_TIMEOUT).await;
}

async fn refuse_every_stream(socket: Socket) {
    let Ok(mut connection) = h2::server::handshake(socket).await else { return };
    while let Some(Ok((_, mut respond))) = connection.accept().await {
        respond.send_reset(h2::Reason::REFUSED_STREAM);
    }
}
