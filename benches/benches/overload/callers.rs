//! Callers that arrive at a fixed rate however the last ones fared, and a health checker.

use std::net::SocketAddr;
use std::time::Duration;

use retune::Channel;
use retune_protos::orders::OrderId;
use retune_protos::orders::orders_client::OrdersClient;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

pub const DEADLINE: Duration = Duration::from_millis(500);
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// The rates are for each second after the warm-up.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub offered: f64,
    pub served: f64,
    pub refused: f64,
    pub checks: u32,
    pub checks_passed: u32,
}

pub fn offer(
    server: SocketAddr,
    calls_per_second: u32,
    sends_deadline: bool,
    [warm_up, length]: [Duration; 2],
) -> Seen {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let channel = Channel::builder(server).build().unwrap();
        let measured = Instant::now() + warm_up..Instant::now() + warm_up + length;
        let health = tokio::spawn(check_health(server, measured.end));
        let (mut seen, mut calls) = (Seen::default(), JoinSet::new());
        let mut arrivals = interval(Duration::from_secs(1) / calls_per_second);
        while Instant::now() < measured.end {
            arrivals.tick().await;
            calls.spawn(call(channel.clone(), sends_deadline));
            let weight = f64::from(measured.contains(&Instant::now())) / length.as_secs_f64();
            seen.offered += weight;
            while let Some(ended) = calls.try_join_next() {
                match ended.unwrap() {
                    (Code::Ok, latency) if latency <= DEADLINE => seen.served += weight,
                    (Code::ResourceExhausted, _) => seen.refused += weight,
                    _ => {}
                }
            }
        }
        (seen.checks, seen.checks_passed) = health.await.unwrap();
        seen
    })
}

async fn call(channel: Channel, sends_deadline: bool) -> (Code, Duration) {
    let (mut request, began) = (Request::new(OrderId { id: 7 }), Instant::now());
    if sends_deadline {
        request.set_timeout(DEADLINE);
    }
    let reply = OrdersClient::new(channel).get(request).await;
    (reply.as_ref().map_or_else(Status::code, |_| Code::Ok), began.elapsed())
}

/// Checks on a connection of its own, as an orchestrator does. Returns how many it made and passed.
async fn check_health(server: SocketAddr, end: Instant) -> (u32, u32) {
    let mut health = HealthClient::new(Channel::builder(server).timeout(DEADLINE).build().unwrap());
    let (mut times, mut checks, mut passed) = (interval(CHECK_EVERY), 0, 0);
    while Instant::now() < end {
        times.tick().await;
        let reply = health.check(HealthCheckRequest::default()).await;
        checks += 1;
        passed += u32::from(reply.is_ok_and(|it| it.get_ref().status() == ServingStatus::Serving));
    }
    (checks, passed)
}
