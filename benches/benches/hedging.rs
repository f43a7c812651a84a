//! What hedging does to the tail and what it costs, over loopback TCP. Exits 1 if it misses a target.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use retune::stock::Fault;
use retune::{Chain, Channel, HedgeOptions, Methods, Retry, Server, Target};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::OrdersServer;
use retune_protos::orders::{DESCRIPTORS, OrderId, Shop};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

const BACKENDS: usize = 3;
const USUAL: Duration = Duration::from_millis(10);
/// A slow attempt takes this many times as long.
const SLOWDOWN: u32 = 100;
const HEDGE_AFTER: Duration = Duration::from_millis(50);
/// The hedges that a channel starts with.
const SAVED_HEDGES: f64 = 100.0;

#[derive(Clone, Copy)]
struct Load {
    slow_share: f64,
    callers: usize,
    calls: usize,
}

/// Unoptimized, the full load would measure the processor.
const CALLERS: usize = if cfg!(debug_assertions) { 8 } else { 40 };
const RARELY_SLOW: Load = Load { slow_share: 0.01, callers: CALLERS, calls: 400 * CALLERS };
const ALWAYS_SLOW: Load = Load { slow_share: 1.0, callers: 500, calls: 2_000 };

struct Figures {
    p999: Duration,
    extra_attempts: usize,
}

#[tokio::main]
async fn main() -> ExitCode {
    let options = HedgeOptions { delay: HEDGE_AFTER, ..Default::default() };
    println!(
        "{BACKENDS} backends; an attempt takes {USUAL:?}, or {SLOWDOWN} times that if it is slow; \
         hedged after {HEDGE_AFTER:?}\n"
    );
    println!("                       calls     p50 ms     p99 ms   p99.9 ms  extra attempts");
    let plain = run("1% slow, plain", RARELY_SLOW, Retry::Disabled).await;
    let hedged = run("1% slow, hedged", RARELY_SLOW, Retry::Hedged(options)).await;
    let all_slow = run("all slow, hedged", ALWAYS_SLOW, Retry::Hedged(options)).await;

    let cut = plain.p999.div_duration_f64(hedged.p999);
    let cost = 100.0 * hedged.extra_attempts as f64 / RARELY_SLOW.calls as f64;
    let budget = (SAVED_HEDGES + options.budget_ratio * ALWAYS_SLOW.calls as f64) as usize;
    let hedges = all_slow.extra_attempts;
    let targets = [
        (cut >= 10.0, format!("p99.9 is cut {cut:.1} times; the target is at least 10")),
        (cost < 5.0, format!("that takes {cost:.2}% more attempts; the target is under 5%")),
        (
            (1..=budget).contains(&hedges),
            format!("with every backend slow there are {hedges} hedges; the budget is {budget}"),
        ),
    ];
    println!();
    for (is_met, figure) in &targets {
        println!("{}  {figure}", if *is_met { "met   " } else { "MISSED" });
    }
    ExitCode::from(u8::from(targets.iter().any(|(is_met, _)| !is_met)))
}

/// Prints a row. Every call must succeed.
async fn run(name: &str, Load { slow_share, callers, calls }: Load, retry: Retry) -> Figures {
    let mut servers = Vec::new();
    for _ in 0..BACKENDS {
        let work = Chain::new()
            .with(Fault::delay(1.0, USUAL).unwrap())
            .with(Fault::delay(slow_share, USUAL * (SLOWDOWN - 1)).unwrap());
        let server = Server::builder().interceptors(work).add_service(OrdersServer::new(Shop));
        servers.push(server.bind("127.0.0.1:0").await.unwrap());
    }
    // Counted as they leave, since a server never sees one that is cancelled at once.
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&attempts);
    let count = retune::from_fn("count", move |call, next| {
        // Relaxed, here and below: it is read once the callers have been joined.
        counter.fetch_add(1, Ordering::Relaxed);
        Box::pin(next.run(call))
    });
    let channel = Channel::builder(Target::list(servers.iter().map(Server::local_addr)))
        .methods(Methods::from_descriptors(DESCRIPTORS).unwrap())
        .attempt_interceptors(Chain::new().with(count))
        .retry(retry)
        .build()
        .unwrap();
    channel.connect().await.unwrap();

    let left = Arc::new(Semaphore::new(calls));
    let callers = (0..callers).map(|_| time_calls(channel.clone(), Arc::clone(&left)));
    let mut latencies = JoinSet::from_iter(callers).join_all().await.concat();
    latencies.sort();
    let quantile = |thousandths: usize| latencies[calls * thousandths / 1000];
    let [p50, p99, p999] = [500, 990, 999].map(|at| quantile(at).as_secs_f64() * 1e3);
    let extra_attempts = attempts.load(Ordering::Relaxed) - calls;
    println!("{name:<20} {calls:>7} {p50:>10.1} {p99:>10.1} {p999:>10.1} {extra_attempts:>15}");
    Figures { p999: quantile(999), extra_attempts }
}

async fn time_calls(channel: Channel, left: Arc<Semaphore>) -> Vec<Duration> {
    let (mut orders, mut latencies) = (OrdersClient::new(channel), Vec::new());
    while left.forget_permits(1) == 1 {
        let began = Instant::now();
        orders.get(OrderId { id: 7 }).await.unwrap();
        latencies.push(began.elapsed());
    }
    latencies
}
