//! The same policy code over tonic's own transport.

use futures_util::TryStreamExt;
use retune::layer::ClientService;
use retune::{Chain, Channel, ClientLayer, Error, ServerLayer};
use retune_tests::{
    Checkpoint, EchoClient, EchoServer, HOLD, Journal, Service, methods, millis, note, secs,
};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};
use tower::Layer;

use crate::always;
use crate::truncation::{DetachedReader, half_an_upload};

struct Layered {
    service: Service,
    client: ClientLayer,
    server: ServerLayer,
    stub: EchoClient<ClientService<tonic::transport::Channel>>,
    _serving: JoinSet<Result<(), tonic::transport::Error>>,
}

async fn listen() -> (TcpIncoming, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (TcpIncoming::from(listener).with_nodelay(Some(true)), url)
}

async fn layered() -> Layered {
    let (service, (incoming, url)) = (Service::default(), listen().await);
    let server = ServerLayer::builder().methods(methods()).build().unwrap();
    let mut serving = JoinSet::new();
    let routes = tonic::transport::Server::builder()
        .layer(server.clone())
        .add_service(EchoServer::new(service.clone()));
    serving.spawn(routes.serve_with_incoming(incoming));

    let client = ClientLayer::builder().methods(methods()).build().unwrap();
    let transport = tonic::transport::Endpoint::from_shared(url).unwrap().connect_lazy();
    Layered {
        service,
        stub: EchoClient::new(client.layer(transport)),
        client,
        server,
        _serving: serving,
    }
}

#[tokio::test]
async fn a_held_call_keeps_both_layers_chains() {
    let (mut rig, journal, checkpoint) =
        (layered().await, Journal::default(), Checkpoint::default());
    let a = journal.step("A").waiting_before(&checkpoint);
    rig.server.control().set_interceptors(Chain::new().with(a).with(journal.step("B"))).unwrap();
    rig.client.control().set_interceptors(journal.chain("C")).unwrap();
    let mut stub = rig.stub.clone();
    let held = tokio::spawn(async move {
        stub.download(note("hello")).await?.into_inner().try_collect::<Vec<_>>().await
    });
    checkpoint.reached().await;

    rig.server.control().set_interceptors(journal.chain("X")).unwrap();
    rig.client.control().set_interceptors(journal.chain("Z")).unwrap();
    rig.stub.get(note("hello")).await.unwrap();
    checkpoint.release();
    assert_eq!(held.await.unwrap().unwrap(), [note("hello")]);
    assert_eq!(journal.take(), "C A Z X X:Ok Z:Ok B B:Ok A:Ok C:Ok");
}

#[tokio::test]
async fn the_client_layer_retries_and_waits_for_one_way_methods() {
    let mut rig = layered().await;
    rig.client.control().set_retry(always(3, 0)).unwrap();
    rig.service
        .script(|it| if it.number % 3 == 0 { Ok(()) } else { Err(Status::unavailable("busy")) });
    assert_eq!(rig.stub.get(note("hello")).await.unwrap().into_inner(), note("hello"));
    assert_eq!(rig.stub.tell(note("hello")).await.unwrap_err().message(), "busy");
    assert_eq!(rig.service.arrivals().len(), 4);
}

#[tokio::test]
async fn either_layers_timeout_is_deadline_exceeded() {
    let mut rig = layered().await;
    rig.client.control().set_timeout(Some(millis(20))).unwrap();
    assert_eq!(rig.stub.get(note(HOLD)).await.unwrap_err().code(), Code::DeadlineExceeded);
    rig.client.control().set_timeout(None).unwrap();
    rig.server.control().set_timeout(Some(millis(20))).unwrap();
    assert_eq!(rig.stub.get(note(HOLD)).await.unwrap_err().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_layers_stop_drains_calls_then_cuts_the_rest() {
    for on_client in [true, false] {
        let (mut rig, journal) = (layered().await, Journal::default());
        let (client, server) = (rig.client.control(), rig.server.control());
        let set_chain = || match on_client {
            true => client.set_interceptors(journal.chain("A")),
            false => server.set_interceptors(journal.chain("A")),
        };
        let stop = async |grace| match on_client {
            true => rig.client.stop(grace).await,
            false => rig.server.stop(grace).await,
        };
        set_chain().unwrap();
        let [drained, cut] = [rig.stub.clone(), rig.stub.clone()].map(|mut stub| async move {
            stub.get(note(HOLD)).await.map_err(|status| status.code())
        });
        let drained = tokio::spawn(drained);
        rig.service.hold.reached().await;
        let cut = tokio::spawn(cut);
        rig.service.hold.reached().await;

        tokio::join!(biased; stop(secs(600)), async {
            assert!(matches!(set_chain(), Err(Error::Stopped)));
            assert_eq!(rig.stub.get(note("hello")).await.unwrap_err().code(), Code::Unavailable);
            rig.service.hold.release();
            drained.await.unwrap().unwrap();
            stop(secs(0)).await;
        });
        assert_eq!(cut.await.unwrap().unwrap_err(), Code::Unavailable);
        assert_eq!(journal.take(), "A A A:Ok A:Unavailable");
    }
}

#[tokio::test]
async fn the_server_layer_contains_a_handlers_panic() {
    let mut rig = layered().await;
    rig.service.script(|_| panic!("oops"));
    assert_eq!(rig.stub.get(note("hello")).await.unwrap_err().message(), "the handler panicked");
}

#[tokio::test]
async fn under_the_server_layer_a_cancelled_upload_never_looks_complete() {
    let (journal, (incoming, url)) = (Journal::default(), listen().await);
    let mut serving = JoinSet::new();
    let mut server =
        tonic::transport::Server::builder().layer(ServerLayer::builder().build().unwrap());
    serving
        .spawn(server.add_service(DetachedReader(journal.clone())).serve_with_incoming(incoming));

    let channel = Channel::builder(url).build().unwrap();
    let upload = half_an_upload(channel.clone());
    journal.expect("half").await;
    upload.abort();
    journal.expect("Aborted").await;
}

#[tokio::test]
async fn the_client_layer_calls_a_lost_connection_unavailable() {
    let (mut incoming, url) = listen().await;
    let transport = tonic::transport::Endpoint::from_shared(url).unwrap().connect_lazy();
    let mut stub = EchoClient::new(ClientLayer::builder().build().unwrap().layer(transport));
    let hang_up_mid_call = async {
        let socket = incoming.try_next().await.unwrap().unwrap();
        h2::server::handshake(socket).await.unwrap().accept().await.unwrap().unwrap();
    };
    let (result, ()) = tokio::join!(stub.get(note("hello")), hang_up_mid_call);
    assert_eq!(result.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_not_ready_is_waited_for_inside_the_call() {
    let rig = retune_tests::Rig::new();
    let one_at_a_time = tower::limit::ConcurrencyLimit::new(rig.channel.clone(), 1);
    let stub = EchoClient::new(ClientLayer::builder().build().unwrap().layer(one_at_a_time));
    let mut calls = JoinSet::new();
    for mut stub in std::iter::repeat_n(stub, 3) {
        calls.spawn(async move { stub.get(note(HOLD)).await.unwrap() });
    }
    for arrived in 1..=3 {
        retune_tests::idle().await;
        assert_eq!(rig.service.arrivals().len(), arrived);
        rig.service.hold.release();
    }
    calls.join_all().await;
}

#[tokio::test]
async fn a_request_that_hyper_gives_up_unsent_is_unavailable() {
    // The server allows one stream, so hyper holds the other requests back.
    let (near, far) = tokio::io::duplex(1 << 16);
    let mut near = Some(hyper_util::rt::TokioIo::new(near));
    let connector = tower::service_fn(move |_| {
        std::future::ready(near.take().ok_or(std::io::Error::other("down")))
    });
    let endpoint = tonic::transport::Endpoint::from_static("http://a");
    let (transport, server) = tokio::join!(
        endpoint.connect_with_connector(connector),
        h2::server::Builder::new().max_concurrent_streams(1).handshake::<_, bytes::Bytes>(far)
    );
    let stub = EchoClient::new(ClientLayer::builder().build().unwrap().layer(transport.unwrap()));
    let (mut server, mut calls) = (server.unwrap(), JoinSet::new());
    let mut call = || {
        let mut stub = stub.clone();
        calls.spawn(async move { stub.put(note("")).await.unwrap_err() });
    };
    call();
    let held = server.accept().await;
    tokio::time::pause();
    _ = tokio::time::timeout(millis(1), server.accept()).await;
    (0..4).for_each(|_| call());
    _ = tokio::time::timeout(millis(1), server.accept()).await;
    drop((server, held));
    for status in calls.join_all().await {
        assert_eq!(status.code(), Code::Unavailable, "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_layers_stop_ends_health_watches_at_once() {
    use tonic_health::pb::HealthCheckRequest;
    use tonic_health::pb::health_check_response::ServingStatus::{NotServing, Serving};
    use tonic_health::pb::health_client::HealthClient;

    for names in ["", "A"] {
        let journal = retune_tests::Journal::default();
        let layer =
            retune::ServerLayer::builder().interceptors(journal.chain(names)).build().unwrap();
        let (_reporter, health) = tonic_health::server::health_reporter();
        let mut client = HealthClient::new(tower::Layer::layer(&layer, health));
        let mut watch = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
        assert_eq!(watch.message().await.unwrap().unwrap().status(), Serving);

        let start = tokio::time::Instant::now();
        let rest = async { (watch.message().await, watch.message().await) };
        let ((), (last, end)) = tokio::join!(layer.stop(retune_tests::secs(30)), rest);
        assert_eq!(last.unwrap().unwrap().status(), NotServing);
        assert_eq!(end.unwrap_err().code(), tonic::Code::Unavailable);
        assert!(start.elapsed().is_zero());
        assert_eq!(journal.take(), if names.is_empty() { "" } else { "A A:Unavailable" });
    }
}
