//! Balancers side by side, with one slow backend. Exits 1 if it misses a target.
//!
//! tonic's balancer takes no connector, so all three use loopback TCP. The clock is virtual, so the
//! figures show where calls went, and nothing of the machine or of each client's own cost.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use retune::{Chain, Channel, Server, Target};
use retune_benches::picks::{KINDS, Picks};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::OrdersServer;
use retune_protos::orders::{OrderId, Shop};
use tokio::task::yield_now;
use tokio::time::{Instant, advance, sleep};
use tonic::body::Body;
use tonic::transport::Endpoint;
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PeakEwmaDiscover};
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceExt};

const BACKENDS: usize = 5;
const USUAL: Duration = Duration::from_millis(10);
/// The first backend takes this many times as long.
const SLOWDOWN: u32 = 10;
/// tokio's timers are no finer.
const TICK: Duration = Duration::from_millis(1);
/// Each number of callers, and the calls that they make between them.
const LOADS: [(usize, usize); 3] = [(1, 2_000), (20, 10_000), (200, 20_000)];

type Client = BoxCloneService<http::Request<Body>, http::Response<Body>, BoxError>;

#[derive(Clone, Copy, Debug)]
enum Rival {
    Retune,
    Tonic,
    PeakEwma,
}

#[derive(Clone, Copy, Debug)]
enum Times {
    Fixed,
    /// Evenly from half to one and a half times the mean.
    Varied,
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == "picks") {
        time_picks();
        return ExitCode::SUCCESS;
    }
    println!(
        "{BACKENDS} backends; a call takes {USUAL:?}, or {SLOWDOWN} times that on the first\n"
    );
    println!("times   callers  balancer   slow share   mean ms    p95 ms    p99 ms");
    let mut targets = Vec::new();
    for times in [Times::Fixed, Times::Varied] {
        for (callers, calls) in LOADS {
            let [ours, tonic, tower] = [Rival::Retune, Rival::Tonic, Rival::PeakEwma]
                .map(|rival| on_virtual_time(run(rival, times, callers, calls)));
            let ratios = [tonic, tower].map(|theirs| ours.div_duration_f64(theirs));
            let figure = format!(
                "{times:?} times, {callers} callers: p95 is {:.2} of tonic's and {:.2} of tower's",
                ratios[0], ratios[1]
            );
            targets.push((ours * 2 <= tonic && ours <= tower, figure));
        }
    }
    println!("\nThe targets are at most 0.5 and 1.");
    for (is_met, figure) in &targets {
        println!("{}  {figure}", if *is_met { "met   " } else { "MISSED" });
    }
    ExitCode::from(u8::from(targets.iter().any(|(is_met, _)| !is_met)))
}

/// Left to itself, tokio's paused clock would skip ahead of bytes in a socket. Each yield polls the
/// sockets, and there are enough for every call to come to rest before the next tick.
fn on_virtual_time<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    runtime.spawn(async {
        loop {
            for _ in 0..40 {
                yield_now().await;
            }
            advance(TICK).await;
        }
    });
    fastrand::seed(1);
    runtime.block_on(work)
}

/// Prints a row, and returns its p95. Every call must succeed.
async fn run(rival: Rival, times: Times, callers: usize, calls: usize) -> Duration {
    let (mut servers, slow_calls) = (Vec::new(), Arc::new(AtomicUsize::new(0)));
    for backend in 0..BACKENDS {
        let slow_calls = Arc::clone(&slow_calls);
        let work = retune::from_fn("work", move |call, next| {
            // Relaxed, here and below: there is one thread.
            slow_calls.fetch_add(usize::from(backend == 0), Ordering::Relaxed);
            let mean = if backend == 0 { USUAL * SLOWDOWN } else { USUAL };
            Box::pin(async move {
                match times {
                    Times::Fixed => sleep(mean).await,
                    Times::Varied => sleep(mean.mul_f64(0.5 + fastrand::f64())).await,
                }
                next.run(call).await
            })
        });
        let server = Server::builder().interceptors(Chain::new().with(work));
        let server = server.add_service(OrdersServer::new(Shop));
        servers.push(server.bind("127.0.0.1:0").await.unwrap());
    }
    let client = connect(rival, &servers);
    // Each balancer has a tenth as many calls again to learn from, which do not count.
    time_calls(&client, callers, calls / 10).await;
    slow_calls.store(0, Ordering::Relaxed);
    let mut latencies = time_calls(&client, callers, calls).await;
    latencies.sort();

    let share = 100.0 * slow_calls.load(Ordering::Relaxed) as f64 / calls as f64;
    let mean = latencies.iter().sum::<Duration>() / calls as u32;
    let [p95, p99] = [95, 99].map(|percent| latencies[calls * percent / 100]);
    let [mean_ms, p95_ms, p99_ms] = [mean, p95, p99].map(|it| it.as_secs_f64() * 1e3);
    let (times, rival) = (format!("{times:?}"), format!("{rival:?}"));
    println!(
        "{times:<7} {callers:>7}  {rival:<9} {share:>10.2}% {mean_ms:>9.1} {p95_ms:>9.0} {p99_ms:>9.0}"
    );
    p95
}

fn connect(rival: Rival, servers: &[Server]) -> Client {
    let addresses = servers.iter().map(Server::local_addr);
    let endpoints = addresses.clone().map(|it| Endpoint::new(format!("http://{it}")).unwrap());
    match rival {
        Rival::Retune => {
            let channel = Channel::builder(Target::list(addresses)).build().unwrap();
            let channel = channel.map_response(|response| response.map(Body::new));
            Client::new(channel.map_err(BoxError::from))
        }
        Rival::Tonic => {
            Client::new(tonic::transport::Channel::balance_list(endpoints).map_err(BoxError::from))
        }
        Rival::PeakEwma => {
            let channels = Vec::from_iter(endpoints.map(|endpoint| endpoint.connect_lazy()));
            let discover = PeakEwmaDiscover::new::<http::Request<Body>>(
                ServiceList::new::<http::Request<Body>>(channels),
                // The first guess is right for the quick backends, and the decay is long.
                USUAL,
                Duration::from_secs(10),
                CompleteOnResponse::default(),
            );
            Client::new(Buffer::new(Balance::new(discover), 1024))
        }
    }
}

async fn time_calls(client: &Client, callers: usize, calls: usize) -> Vec<Duration> {
    let left = &AtomicUsize::new(calls);
    let take_one =
        || left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(1));
    let caller = |_| async {
        let (mut orders, mut latencies) = (OrdersClient::new(client.clone()), Vec::new());
        while take_one().is_ok() {
            let began = Instant::now();
            orders.get(OrderId { id: 7 }).await.unwrap();
            latencies.push(began.elapsed());
        }
        latencies
    };
    join_all((0..callers).map(caller)).await.concat()
}

/// With the argument `picks`: what a pick takes on the real clock, among few endpoints and many.
fn time_picks() {
    const PICKS: usize = 100_000;
    println!("ns for each pick       among 10  among 2,000");
    for kind in KINDS {
        let [few, many] = [10, 2_000].map(|endpoints| {
            let (picks, began) = (Picks::new(kind, endpoints), std::time::Instant::now());
            picks.run(PICKS);
            began.elapsed().as_secs_f64() * 1e9 / PICKS as f64
        });
        println!("{kind:<22} {few:>8.0} {many:>12.0}");
    }
}
