//! A server of known capacity, on a thread of its own so that its heap can be told from its callers'.

use std::net::SocketAddr;
use std::sync::mpsc::{self, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use allocation_counter::measure;
use retune::{Limits, Server};
use retune_protos::orders::orders_server::{Orders, OrdersServer};
use retune_protos::orders::{Nothing, Order, OrderId};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tonic::{Request, Response, Status};

/// Nothing is measured until queues have filled, and what came before `auto` acted has drained.
pub const WARM_UP: Duration = Duration::from_secs(5);

/// Unoptimized callers could not offer the full load.
pub const WORKERS: u32 = if cfg!(debug_assertions) { 1 } else { 10 };
const WORK: Duration = Duration::from_millis(50);
pub const CAPACITY: u32 = WORKERS * 1000 / WORK.as_millis() as u32;

const SAMPLE_EVERY: Duration = Duration::from_millis(100);

/// Each call needs one of a few workers, as it might a database connection.
struct Shop(Semaphore);

#[tonic::async_trait]
impl Orders for Shop {
    async fn get(&self, request: Request<OrderId>) -> Result<Response<Order>, Status> {
        let _worker = self.0.acquire().await;
        sleep(WORK).await;
        Ok(Response::new(Order { id: request.get_ref().id, note: String::new() }))
    }

    async fn viewed(&self, _: Request<OrderId>) -> Result<Response<Nothing>, Status> {
        Err(Status::unimplemented("no benchmark views"))
    }
}

/// Bytes beyond those of the idle server, at the highest sample.
#[derive(Default)]
pub struct Heap {
    pub peak_in_warm_up: i64,
    pub peak: i64,
}

pub struct Running {
    pub address: SocketAddr,
    /// The server runs until this is dropped.
    wanted: mpsc::Sender<()>,
    thread: JoinHandle<Heap>,
}

pub fn start(limits: Limits) -> Running {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let server = Server::builder()
        .limits(limits)
        .add_service(OrdersServer::new(Shop(Semaphore::new(WORKERS as usize))))
        .add_service(tonic_health::server::health_reporter().1);
    let server = runtime.block_on(server.bind("127.0.0.1:0")).unwrap();
    let (address, (wanted, is_wanted)) = (server.local_addr(), mpsc::channel());
    let thread = thread::spawn(move || {
        let (began, mut bytes, mut heap) = (Instant::now(), 0, Heap::default());
        while is_wanted.try_recv() == Err(TryRecvError::Empty) {
            bytes +=
                measure(|| runtime.block_on(async { sleep(SAMPLE_EVERY).await })).bytes_current;
            heap.peak = heap.peak.max(bytes);
            if began.elapsed() <= WARM_UP {
                heap.peak_in_warm_up = heap.peak;
            }
        }
        runtime.block_on(server.stop(Duration::ZERO));
        heap
    });
    Running { address, wanted, thread }
}

impl Running {
    pub fn stop(self) -> Heap {
        drop(self.wanted);
        self.thread.join().unwrap()
    }
}
