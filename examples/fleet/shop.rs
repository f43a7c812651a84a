//! One process of the fleet, and the backends that it calls.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use retune::admin::Admin;
use retune::config::{FileSource, Group, Registry};
use retune::stock::Fault;
use retune::{Chain, Channel, Methods, Server};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::{Orders, OrdersServer};
use retune_protos::orders::{self, Nothing, Order, OrderId};
use tonic::{Code, Request, Response, Status};

pub const POLICY: &str = include_str!("policy.toml");

/// Three backends. The last fails 30% of its `Get` calls.
pub async fn backends() -> Result<Vec<Server>, retune::Error> {
    let mut backends = Vec::new();
    for _ in 0..3 {
        let backend = Server::builder().add_service(OrdersServer::new(orders::Shop));
        backends.push(backend.bind("127.0.0.1:0").await?);
    }
    let fault = Chain::new().with(Fault::status(0.3, Code::Unavailable)?);
    let control = backends[2].control();
    control.update(|policy| policy.rule("/shop.Orders/Get").set_interceptors(fault.clone()))?;
    Ok(backends)
}

/// Serves a shop in front of `backends`, with customers of its own, for ever.
pub async fn run(policy: &Path, socket: &Path, backends: &str) -> Result<(), Box<dyn Error>> {
    let methods = Methods::from_descriptors(orders::DESCRIPTORS)?;
    let channel = Channel::builder(backends).methods(methods.clone()).build()?;
    let shop = OrdersServer::new(Shop(OrdersClient::new(channel.clone())));
    let server = Server::builder().methods(methods).add_service(shop).build()?;

    let registry = Registry::with_stock();
    let group = Group::new().with("shop", &server.control(), &registry).with(
        "orders",
        &channel.control(),
        &registry,
    );
    let source = FileSource::new(policy).remember_in(socket.with_extension("last-good"));
    let _source = source.attach_group(&group).await?;
    let _admin = Admin::new(&group).writable().bind(format!("unix:{}", socket.display())).await?;

    let server = server.bind("127.0.0.1:0").await?;
    let customer = OrdersClient::new(Channel::builder(server.local_addr()).build()?);
    loop {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let (mut customer, order) = (customer.clone(), OrderId { id: 7 });
        tokio::spawn(async move { (customer.get(order).await, customer.viewed(order).await) });
    }
}

struct Shop(OrdersClient<Channel>);

#[tonic::async_trait]
impl Orders for Shop {
    async fn get(&self, request: Request<OrderId>) -> Result<Response<Order>, Status> {
        Ok(Response::new(self.0.clone().get(request.into_inner()).await?.into_inner()))
    }

    async fn viewed(&self, request: Request<OrderId>) -> Result<Response<Nothing>, Status> {
        Ok(Response::new(self.0.clone().viewed(request.into_inner()).await?.into_inner()))
    }
}
