//! The demo's service, and an interceptor that writes itself into each call's trail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use retune::{Call, Chain, Interceptor, Next, Outcome};
use retune_protos::orders::orders_server::Orders;
use retune_protos::orders::{Nothing, Order, OrderId};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use crate::ledger::{Ledger, Side, Trail};

pub const WORKERS: u32 = 4;
const WORK: Duration = Duration::from_millis(80);
/// The calls that one backend can serve each second.
pub const CAPACITY: u32 = WORKERS * 1000 / WORK.as_millis() as u32;

/// Each call needs one of a few workers, as it might a database connection.
pub struct Backend {
    workers: Semaphore,
    is_hung: AtomicBool,
}

// Relaxed, both: the flag is the only data.
impl Backend {
    pub fn new() -> Self {
        Self { workers: Semaphore::new(WORKERS as usize), is_hung: AtomicBool::new(false) }
    }

    pub fn set_hung(&self, is_hung: bool) {
        self.is_hung.store(is_hung, Ordering::Relaxed);
    }
}

#[tonic::async_trait]
impl Orders for Backend {
    async fn get(&self, request: Request<OrderId>) -> Result<Response<Order>, Status> {
        if self.is_hung.load(Ordering::Relaxed) {
            return std::future::pending().await;
        }
        let _worker = self.workers.acquire().await;
        sleep(WORK).await;
        Ok(Response::new(Order { id: request.get_ref().id, note: String::new() }))
    }

    async fn viewed(&self, _: Request<OrderId>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(Nothing {}))
    }
}

/// A chain with these names, each marked with the act's number.
pub fn steps(side: Side, names: &[&str], act: usize, ledger: &Arc<Ledger>) -> Chain {
    let step = |name| Step { name: format!("{name}-{act}"), side, ledger: Arc::clone(ledger) };
    names.iter().map(step).collect()
}

struct Step {
    name: String,
    side: Side,
    ledger: Arc<Ledger>,
}

impl Interceptor for Step {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        let generation = call.generation();
        let trail =
            call.extensions_mut().get_or_insert_with(|| Trail::new(self.side, &self.ledger));
        trail.enter(generation, &self.name);
        // Leaves calls halfway through their chains when an update lands.
        sleep(Duration::from_millis(2)).await;
        next.run(call).await
    }

    fn name(&self) -> &str {
        &self.name
    }
}
