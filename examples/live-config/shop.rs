//! A service that gives each part of a policy something to do.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use retune_protos::orders::orders_server::Orders;
use retune_protos::orders::{Nothing, Order, OrderId};
use tonic::{Request, Response, Status};

/// Takes 20 ms, fails every fourth attempt, and replies with the `x-` metadata that it got.
#[derive(Default)]
pub struct FlakyShop {
    attempts: AtomicU64,
}

#[tonic::async_trait]
impl Orders for FlakyShop {
    async fn get(&self, request: Request<OrderId>) -> Result<Response<Order>, Status> {
        tokio::time::sleep(Duration::from_millis(20)).await;
        if self.attempts.fetch_add(1, Ordering::Relaxed) % 4 == 3 {
            return Err(Status::unavailable("the shop stumbled"));
        }
        let (metadata, _, OrderId { id }) = request.into_parts();
        let mut seen: Vec<_> = (metadata.into_headers().iter())
            .filter(|(name, _)| {
                name.as_str().starts_with("x-") || *name == "grpc-previous-rpc-attempts"
            })
            .map(|(name, value)| format!("{name}={value:?}"))
            .collect();
        seen.sort();
        Ok(Response::new(Order { id, note: seen.join(" ") }))
    }

    async fn viewed(&self, _: Request<OrderId>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(Nothing {}))
    }
}
