//! Two incidents under load, each mended by a live edit: a backend hangs, and then the servers are
//! overloaded. A wrong edit then takes itself back. It checks that no call mixed two generations,
//! and exits 1 if one did.

mod ledger;
mod service;
mod story;
mod wrong_edit;

use std::mem;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use retune::{Channel, Methods, Server, Target};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::OrdersServer;
use retune_protos::orders::{DESCRIPTORS, OrderId};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

use self::ledger::{Ledger, Side, Trail};
use self::service::{Backend, CAPACITY, steps};
use self::story::{ACT_LENGTH, Act, STORY};

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let ledger = Arc::new(Ledger::default());
    let backends = [Arc::new(Backend::new()), Arc::new(Backend::new())];
    let mut servers = Vec::new();
    for backend in &backends {
        let orders = OrdersServer::from_arc(Arc::clone(backend));
        servers.push(Server::builder().add_service(orders).bind("127.0.0.1:0").await?);
    }
    let channel = Channel::builder(Target::list(servers.iter().map(Server::local_addr)))
        .methods(Methods::from_descriptors(DESCRIPTORS)?)
        .build()?;
    println!("Two backends, each able to serve {CAPACITY} calls a second.\n");

    let (mut calls, mut rate) = (JoinSet::new(), 0);
    for (number, act) in STORY.iter().enumerate() {
        backends[1].set_hung(act.is_a_backend_hung);
        let generation = publish(act, number, &channel, &servers, &ledger)?;
        println!("generation {generation}: {}", act.narration);

        // Or the last act's slowest calls would be caught in a rush that is no part of it.
        if act.calls_per_second > mem::replace(&mut rate, act.calls_per_second) {
            while calls.join_next().await.is_some() {}
        }
        // Callers arrive at their own pace, however the last ones fared.
        let end = Instant::now() + ACT_LENGTH;
        let mut arrivals = interval(Duration::from_secs(1) / act.calls_per_second);
        while Instant::now() < end {
            arrivals.tick().await;
            calls.spawn(call(channel.clone(), Arc::clone(&ledger)));
        }
    }
    calls.join_all().await;
    ledger.print_results(ACT_LENGTH);
    let was_rolled_back = wrong_edit::roll_out(&channel, &ledger).await?;
    channel.stop(Duration::from_secs(1)).await;
    for server in servers {
        server.stop(Duration::from_secs(1)).await;
    }

    let (checked, mixed) = ledger.check();
    println!("\ncalls that mixed generations: {mixed} of {checked}, counting both sides");
    Ok(if mixed == 0 && checked > 0 && was_rolled_back {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Every act is a generation on both sides, with chains of its own, so that a call which mixed two
/// would show. Returns the client's.
fn publish(
    act: &Act,
    number: usize,
    channel: &Channel,
    servers: &[Server],
    ledger: &Arc<Ledger>,
) -> Result<u64, retune::Error> {
    let chain = |side, names| steps(side, names, number, ledger);
    for server in servers {
        server.control().update(|policy| {
            policy.interceptors = chain(Side::Server, &["auth", "audit"]);
            (act.edit_server)(policy);
        })?;
        ledger.published_server(&server.control().current());
    }
    let generation = channel.control().update(|policy| {
        policy.label = Some(act.label.to_owned());
        policy.interceptors = chain(Side::Client, &["trace", "tag"]);
        policy.attempt_interceptors = chain(Side::Client, &["sign"]);
        (act.edit_client)(policy);
    })?;
    ledger.published_client(&channel.control().current());
    Ok(generation)
}

/// Returns whether it succeeded.
async fn call(channel: Channel, ledger: Arc<Ledger>) -> bool {
    let (trail, began) = (Trail::new(Side::Client, &ledger), Instant::now());
    let mut request = tonic::Request::new(OrderId { id: 7 });
    request.extensions_mut().insert(Arc::clone(&trail));
    let succeeded = OrdersClient::new(channel).get(request).await.is_ok();
    if let Some(generation) = trail.generation() {
        ledger.ended(generation, succeeded, began.elapsed());
    }
    succeeded
}
