//! The whole public API in one program, which `.ci/outside-crate` builds as a user's own crate.

mod counter;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use retune::{
    Call, Chain, Channel, FailedAttempt, Interceptor, Methods, Next, Outcome, Retry, RetryOptions,
    Server,
};
use retune_core as base;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status};

tonic::include_proto!("shop");
use self::orders_client::OrdersClient;
use self::orders_server::{Orders, OrdersServer};

const DESCRIPTOR_SET_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/orders.bin"));
static AUDITED: AtomicU32 = AtomicU32::new(0);

struct Shop;

#[tonic::async_trait]
impl Orders for Shop {
    async fn get(&self, request: Request<OrderId>) -> Result<Response<Order>, Status> {
        Ok(Response::new(Order { id: request.get_ref().id, note: String::new() }))
    }

    async fn viewed(&self, _: Request<OrderId>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(Nothing {}))
    }
}

struct Auth;

impl Interceptor for Auth {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        call.metadata().get("x-tag").ok_or_else(|| Status::unauthenticated("no tag"))?;
        next.run(call).await
    }
}

struct Tag;

impl Interceptor for Tag {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        call.metadata_mut().insert("x-tag", 1.into());
        next.run(call).await
    }
}

struct Audit;

impl Audit {
    async fn check(&self, metadata: &MetadataMap) -> Result<(), Status> {
        metadata.get("x-banned").map_or(Ok(()), |_| Err(Status::permission_denied("banned")))
    }

    fn record(&self, outcome: &Outcome) {
        AUDITED.fetch_add(outcome.is_ok().into(), Ordering::Relaxed);
    }
}

impl Interceptor for Audit {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.check(call.metadata()).await?;
        let outcome = next.run(call).await;
        self.record(&outcome);
        outcome
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (delay, grace) = (Duration::from_millis(10), Duration::from_secs(1));
    let server = Server::builder()
        .interceptors(Chain::new().with(Auth))
        .add_service(OrdersServer::new(Shop))
        .bind("127.0.0.1:0")
        .await?;
    let channel = Channel::builder(format!("http://{}", server.local_addr()))
        .methods(Methods::from_descriptors(DESCRIPTOR_SET_BYTES)?)
        .build()?;
    let mut orders = OrdersClient::new(channel.clone());
    assert_eq!(orders.get(OrderId { id: 7 }).await.unwrap_err().message(), "no tag");

    let control = channel.control();
    control.set_interceptors(Chain::new().with(Audit).with(Tag))?;
    control.set_retry(Retry::BuiltIn(RetryOptions { max_attempts: 4, ..Default::default() }))?;
    control.set_retry(Retry::custom(5, move |_: &FailedAttempt| Some(delay)))?;
    control.set_retry(Retry::Disabled)?;
    control.set_timeout(Some(grace))?;
    let generation = control.update(|policy| {
        policy.interceptors.push(Audit);
        policy.timeout = None;
    })?;
    assert_eq!(orders.get(OrderId { id: 7 }).await?.into_inner().id, 7);
    assert_eq!((generation, AUDITED.load(Ordering::Relaxed)), (7, 2));

    channel.stop(grace).await;
    server.stop(grace).await;

    let counter = counter::Counter::new();
    counter.increment();
    counter.increment_carelessly();
    assert_eq!(counter.get(), 2);
    println!("a crate outside the checkout made its calls");
    Ok(())
}
