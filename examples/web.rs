//! axum routes, gRPC and grpc-web on one port, with a live policy around the two kinds of gRPC. It
//! calls itself in each way, and stops.

use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use retune::stock::Fault;
use retune::{Chain, Channel, ServerControl, ServerLayer};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::OrdersServer;
use retune_protos::orders::{OrderId, Shop};
use tokio::sync::oneshot;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};
use tonic_web::{GrpcWebClientLayer, GrpcWebLayer};
use tower::Layer;

type Error = Box<dyn std::error::Error>;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let policy = ServerLayer::builder().build()?;
    // The policy wraps only the gRPC service, and sees a browser's call once it has become gRPC.
    let orders = GrpcWebLayer::new().layer(policy.layer(OrdersServer::new(Shop)));
    let pages = axum::Router::new().route("/policy", get(describe)).with_state(policy.control());
    let routes = Routes::from(pages).add_service(orders);

    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
    let address = incoming.local_addr()?;
    let (stop, stopped) = oneshot::channel::<()>();
    let server = tonic::transport::Server::builder().accept_http1(true).add_routes(routes);
    let server = tokio::spawn(server.serve_with_incoming_shutdown(incoming, async {
        _ = stopped.await;
    }));

    assert_eq!(call_each_way(address).await?, [Code::Ok; 2]);
    let closed = Fault::status(1.0, Code::Unavailable)?;
    policy.control().set_interceptors(Chain::new().with(closed))?;
    assert_eq!(call_each_way(address).await?, [Code::Unavailable; 2]);

    policy.stop(Duration::from_secs(1)).await;
    drop(stop);
    Ok(server.await??)
}

async fn describe(State(control): State<ServerControl>) -> String {
    let report = control.report();
    format!("generation {} runs {:?}", report.generation, report.scopes[0].interceptors)
}

/// Gets the page, and returns how a gRPC call and a grpc-web call ended.
async fn call_each_way(address: SocketAddr) -> Result<[Code; 2], Error> {
    let origin = format!("http://{address}");
    let browser = Client::builder(TokioExecutor::new());
    let page = browser.build_http::<String>().get(format!("{origin}/policy").parse()?).await?;
    assert!(page.status().is_success(), "the policy is not around the page");
    println!("GET /policy: {}", str::from_utf8(&page.collect().await?.to_bytes())?);

    let mut native = OrdersClient::new(Channel::builder(address).build()?);
    let web = GrpcWebClientLayer::new().layer(browser.build_http());
    let mut web = OrdersClient::with_origin(web, origin.parse()?);
    let replies = [native.get(OrderId { id: 1 }).await, web.get(OrderId { id: 2 }).await];
    let codes = replies.map(|reply| reply.as_ref().map_or_else(Status::code, |_| Code::Ok));
    println!("  gRPC: {:?}, grpc-web: {:?}", codes[0], codes[1]);
    Ok(codes)
}
