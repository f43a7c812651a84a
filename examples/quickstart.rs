//! Adds an interceptor to a running client.

use retune::{Call, Chain, Channel, Interceptor, Next, Outcome, Server};
use retune_protos::orders::{
    OrderId, Shop, orders_client::OrdersClient, orders_server::OrdersServer,
};

struct Audit;

impl Interceptor for Audit {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        println!("{} under generation {}", call.method().path(), call.generation());
        next.run(call).await
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = Server::builder().add_service(OrdersServer::new(Shop)).bind("127.0.0.1:0").await?;
    let channel = Channel::builder(server.local_addr()).build()?;
    let mut orders = OrdersClient::new(channel.clone());

    orders.get(OrderId { id: 1 }).await?; // not audited
    channel.control().set_interceptors(Chain::new().with(Audit))?;
    orders.get(OrderId { id: 2 }).await?; // audited
    Ok(())
}
