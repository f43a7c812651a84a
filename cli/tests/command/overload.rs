//! The service needs nothing of the application's runtime.

use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use retune::config::Registry;
use retune::{Channel, Limits, Server};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::{Orders, OrdersServer};
use retune_protos::orders::{Nothing, Order, OrderId};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use crate::shell::Shell;

const WORKERS: u32 = 2;

/// Blocks its thread for as long as the test holds the lock.
#[derive(Clone)]
struct Stuck(Arc<(Semaphore, RwLock<()>)>);

impl Stuck {
    fn block(&self) {
        let (arrived, lock) = &*self.0;
        arrived.add_permits(1);
        drop(lock.read());
    }
}

#[tonic::async_trait]
impl Orders for Stuck {
    async fn get(&self, _: Request<OrderId>) -> Result<Response<Order>, Status> {
        self.block();
        Ok(Response::new(Order::default()))
    }

    async fn viewed(&self, _: Request<OrderId>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(Nothing {}))
    }
}

#[tokio::test]
#[expect(
    clippy::await_holding_lock,
    clippy::readonly_write_lock,
    reason = "the lock is what holds the workers"
)]
async fn status_and_set_answer_within_a_second_while_every_worker_is_held() {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(WORKERS as usize).max_blocking_threads(1).enable_all();
    let (runtime, stuck) =
        (runtime.build().unwrap(), Stuck(Arc::new((Semaphore::new(0), ().into()))));
    // Dropping a runtime waits for its threads, which is not allowed here.
    let runtime = std::mem::ManuallyDrop::new(runtime);
    let held = stuck.0.1.write().unwrap();
    let (mut shell, service) = (Shell::new(), OrdersServer::new(stuck.clone()));
    let started = runtime.spawn(async move {
        let server = Server::builder().add_service(service).bind("127.0.0.1:0").await.unwrap();
        let limits = Limits { concurrency: Some(10 * WORKERS), queue: 1000, ..Limits::default() };
        server.control().set_limits(limits).unwrap();
        (shell.serve("a", &server.control(), &Registry::with_stock()).await, server, shell)
    });
    let (_admin, server, shell) = started.await.unwrap();

    let pool = stuck.clone();
    runtime.spawn_blocking(move || pool.block());
    for _ in 0..25 * WORKERS {
        let channel = Channel::builder(server.local_addr()).build().unwrap();
        tokio::spawn(async { OrdersClient::new(channel).get(OrderId::default()).await });
    }
    // A worker that is held no longer polls the sockets, so each of the others needs a wake.
    let deadline = Instant::now() + Duration::from_secs(60);
    while stuck.0.0.available_permits() <= WORKERS as usize {
        assert!(Instant::now() < deadline, "a worker is still free");
        let mut client = OrdersClient::new(Channel::builder(server.local_addr()).build().unwrap());
        tokio::spawn(async move { client.get(OrderId::default()).await });
        runtime.spawn(async {});
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    for line in ["status", "set shop interceptors=[audit] limits.queue=10 --for 1h"] {
        // The best of three, since other tests share the machine.
        let mut fastest = Duration::MAX;
        for _ in 0..3 {
            let start = Instant::now();
            shell.text(line).await;
            fastest = fastest.min(start.elapsed());
        }
        println!("{line}: {fastest:?}");
        assert!(fastest < Duration::from_secs(1), "{line} took {fastest:?}");
    }
    assert_eq!(server.control().current().policy.limits.queue, 10);
    drop(held);
    std::mem::ManuallyDrop::into_inner(runtime).shutdown_background();
}
