//! Handlers that keep the server's one thread busy, in real time over loopback TCP.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use retune::{Limits, Server, ServerLayer};
use retune_protos::orders::orders_server::{Orders, OrdersServer};
use retune_protos::orders::{Nothing, Order, OrderId};
use tokio::sync::oneshot;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use tower::{Layer, Service, ServiceExt};
use tower_resilience_adaptive::{AdaptiveService, Algorithm};

use crate::callers;
use crate::rivals::Rival;

const WORK: Duration = Duration::from_millis(10);
const CAPACITY: u32 = 100;
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum Limiter {
    OnServer,
    /// Under tonic's server.
    OnLayer,
    Rival(Rival),
}

/// The rivals allow a backlog of some 10 calls here, which is well within the deadline.
const LIMITERS: [Limiter; 5] = [
    Limiter::OnServer,
    Limiter::OnLayer,
    Limiter::Rival(Rival::Aimd { initial: 10, threshold_millis: 100, decrease: 0.9 }),
    Limiter::Rival(Rival::Vegas { initial: 10, alpha: 10 }),
    Limiter::Rival(Rival::Gradient2 { initial: 10, tolerance: 1.0, window: 60_000 }),
];

fn compute() {
    let began = Instant::now();
    while began.elapsed() < WORK {
        std::hint::spin_loop();
    }
}

/// A rival's own service, around the work.
type Limited = tower::util::BoxCloneSyncService<(), (), ()>;

fn limited(algorithm: Algorithm) -> Limited {
    // With no yield it would see one call at a time, and never limit.
    let work = tower::service_fn(|()| {
        tokio::task::yield_now().map(|()| compute()).map(Ok::<_, Infallible>)
    });
    Limited::new(AdaptiveService::new(work, Arc::new(algorithm)).map_err(drop))
}

struct Shop(Option<Limited>);

#[tonic::async_trait]
impl Orders for Shop {
    async fn get(&self, _: Request<OrderId>) -> Result<Response<Order>, Status> {
        match self.0.clone() {
            None => compute(),
            Some(mut limited) => {
                let is_ready = tokio::task::unconstrained(limited.ready()).now_or_never().is_some();
                if !is_ready || limited.call(()).await.is_err() {
                    return Err(Status::resource_exhausted("at the limit"));
                }
            }
        }
        Ok(Response::new(Order::default()))
    }

    async fn viewed(&self, _: Request<OrderId>) -> Result<Response<Nothing>, Status> {
        Err(Status::unimplemented("no benchmark views"))
    }
}

async fn serve(
    limiter: Limiter,
    address: oneshot::Sender<SocketAddr>,
    stop: oneshot::Receiver<()>,
) {
    let (limits, shop) = match limiter {
        Limiter::Rival(rival) => (Limits::default(), Shop(Some(limited(rival.algorithm())))),
        _ => (Limits::AUTO, Shop(None)),
    };
    let shop = OrdersServer::new(shop);
    if let Limiter::OnLayer = limiter {
        let incoming =
            TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        address.send(incoming.local_addr().unwrap()).unwrap();
        let shop = ServerLayer::builder().limits(limits).build().unwrap().layer(shop);
        tokio::spawn(
            tonic::transport::Server::builder().add_service(shop).serve_with_incoming(incoming),
        );
        _ = stop.await;
    } else {
        let server =
            Server::builder().limits(limits).add_service(shop).bind("127.0.0.1:0").await.unwrap();
        address.send(server.local_addr()).unwrap();
        _ = stop.await;
    }
}

fn share_served(limiter: Limiter, overload: u32) -> f64 {
    let ((tell_address, address), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
    let server = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(serve(limiter, tell_address, stopped));
    });
    let seen = callers::offer(
        address.blocking_recv().unwrap(),
        overload * CAPACITY,
        true,
        [WARM_UP, MEASURED],
    );
    drop(stop);
    server.join().unwrap();
    seen.served / f64::from(CAPACITY)
}

pub fn run() -> Vec<String> {
    println!(
        "\nhandlers that compute for {WORK:?}: calls served in time, as a share of the capacity"
    );
    println!("load  Server  ServerLayer | AIMD ratio | Vegas ratio | Gradient2 ratio");
    let mut missed = Vec::new();
    for overload in [2, 5, 25] {
        let [server, layer, theirs @ ..] = LIMITERS.map(|limiter| share_served(limiter, overload));
        let versus = theirs.map(|it| format!("| {it:.3} {:>5.2}", server / it)).join(" ");
        println!("{overload:>4}  {server:>6.3}  {layer:>11.3} {versus}");
        missed.extend(
            (server.min(layer) < 0.9)
                .then(|| format!("computing at {overload} times: 90% is served")),
        );
    }
    missed
}
