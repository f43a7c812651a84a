//! What tonic users have built on keeps working.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::stream;
use retune::{Route, ServerLayer, Shape};
use retune_protos::orders::orders_client::OrdersClient;
use retune_protos::orders::orders_server::OrdersServer;
use retune_protos::orders::{OrderId, Shop};
use retune_tests::{EchoClient, EchoServer, GET, Journal, Note, Service, idle, note, raw, secs};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Request, Status};
use tower::ServiceBuilder;
use tower::limit::ConcurrencyLimitLayer;
use tower::util::MapRequestLayer;

use retune_tests::network::Network;
use retune_tests::node::{assert_fails, put};

#[tokio::test(start_paused = true)]
async fn server_layers_run_in_the_order_added_inside_the_interceptors() {
    let (network, journal) = (Network::default(), Journal::default());
    let layer = |name: &'static str| {
        let journal = journal.clone();
        MapRequestLayer::new(move |request: http::Request<tonic::body::Body>| {
            journal.write(name);
            request
        })
    };
    let _node = network.serve_with("a", |server| {
        server.layer(layer("first")).layer(layer("second")).interceptors(journal.chain("A"))
    });
    put(&network.channel("a:1")).await.unwrap();
    journal.expect("A first second A:Ok").await;
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_limit_holds_calls_back_across_connections() {
    let network = Network::default();
    let node = network.serve_with("a", |server| server.layer(ConcurrencyLimitLayer::new(1)));
    let held = node.hold(&network.channel("a:1"), Shape::Unary).await;
    let other = network.channel("a:1");
    let mut waiting = Box::pin(put(&other));
    timeout(secs(60), &mut waiting).await.unwrap_err();
    node.finish(held).await;
    waiting.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_sheds_load_answers_resource_exhausted() {
    let network = Network::default();
    let shed = ServiceBuilder::new().load_shed().concurrency_limit(1);
    let (node, channel) = (network.serve_with("a", |it| it.layer(shed)), network.channel("a:1"));
    let held = node.hold(&channel, Shape::Unary).await;
    assert_fails(put(&channel).await, Code::ResourceExhausted, "");
    node.finish(held).await;
}

#[tokio::test(start_paused = true)]
async fn a_layers_own_status_reaches_the_caller() {
    let network = Network::default();
    let deny = tower::layer::layer_fn(|_: Route| {
        tower::service_fn(|_| async {
            Err::<http::Response<tonic::body::Body>, _>(Status::permission_denied("no"))
        })
    });
    let _node = network.serve_with("a", |server| server.layer(deny));
    assert_fails(put(&network.channel("a:1")).await, Code::PermissionDenied, "no");
}

#[tokio::test(start_paused = true)]
async fn tonics_interceptors_routes_and_a_clients_layers_work_together() {
    let network = Network::default();
    let orders = OrdersServer::with_interceptor(Shop, |request: Request<()>| {
        let has_token = request.metadata().contains_key("token");
        has_token.then_some(request).ok_or_else(|| Status::unauthenticated("no token"))
    });
    let _node = network.serve_with("a", |server| server.add_routes(Routes::new(orders)));
    let channel = network.channel("a:1");
    put(&channel).await.unwrap();
    let anonymous = OrdersClient::new(channel.clone()).get(OrderId { id: 7 }).await;
    assert_fails(anonymous, Code::Unauthenticated, "no token");

    let layered = ServiceBuilder::new().timeout(secs(1)).concurrency_limit(1).service(channel);
    let mut client = OrdersClient::with_interceptor(layered, |mut request: Request<()>| {
        request.metadata_mut().insert("token", 1.into());
        Ok(request)
    });
    assert_eq!(client.get(OrderId { id: 7 }).await.unwrap().into_inner().id, 7);
}

#[tokio::test(start_paused = true)]
async fn tonic_health_answers_checks_and_streams_changes() {
    use tonic_health::pb::health_check_response::ServingStatus;
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    let (network, (reporter, health)) =
        (Network::default(), tonic_health::server::health_reporter());
    let _node = network.serve_with("a", |server| server.add_service(health));
    reporter.set_serving::<EchoServer<Service>>().await;
    let mut client = HealthClient::new(network.channel("a:1"));
    let echo = HealthCheckRequest { service: "echo.Echo".to_owned() };
    assert_eq!(
        client.check(echo.clone()).await.unwrap().get_ref().status(),
        ServingStatus::Serving
    );

    let mut changes = client.watch(echo).await.unwrap().into_inner();
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    reporter.set_not_serving::<EchoServer<Service>>().await;
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
}

#[tokio::test(start_paused = true)]
async fn tonic_reflection_lists_the_services() {
    use tonic_reflection::pb::v1::ServerReflectionRequest;
    use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
    use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
    use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(retune_tests::echo::DESCRIPTORS);
    let network = Network::default();
    let _node =
        network.serve_with("a", |server| server.add_service(reflection.build_v1().unwrap()));
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let list = stream::iter([ServerReflectionRequest { message_request, host: String::new() }]);
    let mut client = ServerReflectionClient::new(network.channel("a:1"));
    let reply = client.server_reflection_info(list).await.unwrap().into_inner().message().await;
    let Some(MessageResponse::ListServicesResponse(listed)) =
        reply.unwrap().unwrap().message_response
    else {
        panic!("not a list");
    };
    assert!(listed.service.iter().any(|service| service.name == "echo.Echo"));
}

#[tokio::test(start_paused = true)]
async fn gzip_shrinks_both_directions_with_and_without_interceptors() {
    let (network, carried) = (Network::default(), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&carried);
    network.filter(move |bytes| _ = count.fetch_add(bytes.len(), Ordering::Relaxed));
    let echo = EchoServer::new(Service::default()).accept_compressed(Gzip).send_compressed(Gzip);
    let server = retune::Server::builder().add_service(echo).serve(network.listener("a")).unwrap();
    let channel = network.channel("a:1");
    let mut client = EchoClient::new(channel.clone()).accept_compressed(Gzip).send_compressed(Gzip);
    let large = Note { payload: vec![7; 100_000], ..note("") };
    for names in ["", "A"] {
        server.control().set_interceptors(Journal::default().chain(names)).unwrap();
        channel.control().set_interceptors(Journal::default().chain(names)).unwrap();
        assert!(client.get(large.clone()).await.unwrap().into_inner() == large);
    }
    assert!(carried.load(Ordering::Relaxed) < 5_000);
}

#[tokio::test]
async fn a_browsers_call_passes_through_tonic_web_and_the_server_layer() {
    let journal = Journal::default();
    let policy = ServerLayer::builder().interceptors(journal.chain("A")).build().unwrap();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut browser = TcpStream::connect(incoming.local_addr().unwrap()).await.unwrap();
    let server = tonic::transport::Server::builder()
        .accept_http1(true)
        .layer(tonic_web::GrpcWebLayer::new())
        .layer(policy)
        .add_service(EchoServer::new(Service::default()));
    tokio::spawn(server.serve_with_incoming(incoming));

    let message = raw::framed(&note("from a browser"));
    let head = format!(
        "POST {GET} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\
         content-type: application/grpc-web+proto\r\ncontent-length: {}\r\n\r\n",
        message.len()
    );
    browser.write_all(&[head.as_bytes(), &message].concat()).await.unwrap();
    let mut response = Vec::new();
    browser.read_to_end(&mut response).await.unwrap();
    let response = String::from_utf8_lossy(&response);
    for part in ["HTTP/1.1 200", "from a browser", "grpc-status:0"] {
        assert!(response.contains(part), "{response}");
    }
    journal.expect("A A:Ok").await;
}

#[tokio::test(start_paused = true)]
async fn tonics_cancellation_handle_ends_a_call_before_or_after_its_headers() {
    let network = Network::default();
    let (node, mut client) = (network.serve("a"), EchoClient::new(network.channel("a:1")));
    let cancellable = || {
        let mut request = Request::new(stream::pending::<Note>());
        (request.cancellation_handle(), request)
    };
    let (handle, request) = cancellable();
    let (upload, ()) = tokio::join!(client.upload(request), async {
        idle().await;
        handle.cancel();
    });
    assert_fails(upload, Code::Cancelled, "client cancelled");

    let (handle, request) = cancellable();
    let mut replies = client.chat(request).await.unwrap().into_inner();
    handle.cancel();
    assert_fails(replies.message().await, Code::Cancelled, "client cancelled");
    idle().await;
    assert_eq!((node.hits(), node.service.running()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_calls_own_user_agent_goes_before_the_channels() {
    let network = retune_tests::network::Network::default();
    let node = network.serve("a");
    let channel = network.builder("a:1").user_agent("shop/2").build().unwrap();
    let mut request = tonic::Request::new(note(""));
    request.metadata_mut().insert("user-agent", "job/1".parse().unwrap());
    retune_tests::node::put_request(&channel, request).await.unwrap();
    let arrival = node.service.arrivals().remove(0);
    assert!(arrival.header("user-agent").unwrap().starts_with("job/1 shop/2 grpc-rust-retune/"));
}
