//! The demo's service and interceptor. Both write what they see in the ledger.

use std::sync::Arc;

use retune::{Call, Interceptor, Next, Outcome};
use retune_protos::orders::orders_server::Orders;
use retune_protos::orders::{Nothing, Order, OrderId};
use tonic::{Request, Response, Status};

use crate::ledger::{Ledger, Side};

pub const CALL_ID: &str = "x-call-id";
pub const FAILURE_RATE: f64 = 0.3;

pub struct FlakyShop(pub Arc<Ledger>);

#[tonic::async_trait]
impl Orders for FlakyShop {
    async fn get(&self, request: Request<OrderId>) -> Result<Response<Order>, Status> {
        let (id, succeeds) = (request.get_ref().id, fastrand::f64() >= FAILURE_RATE);
        self.0.handled(id, succeeds);
        if !succeeds {
            return Err(Status::unavailable("the shop is busy"));
        }
        Ok(Response::new(Order { id, note: String::new() }))
    }

    async fn viewed(&self, _: Request<OrderId>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(Nothing {}))
    }
}

pub struct Step {
    pub name: &'static str,
    pub side: Side,
    pub ledger: Arc<Ledger>,
}

impl Interceptor for Step {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let id = call.metadata().get(CALL_ID).and_then(|id| id.to_str().ok()?.parse().ok());
        let id = id.ok_or_else(|| Status::invalid_argument("x-call-id is missing"))?;
        self.ledger.entered(id, self.side, call.generation(), self.name);
        // Leaves calls halfway through their chains when an update lands.
        tokio::task::yield_now().await;
        next.run(call).await
    }

    fn name(&self) -> &str {
        self.name
    }
}
