//! Each of our sides against tonic's own transport, over real sockets.

use futures_util::{TryStreamExt, stream};
use retune::Channel;
use retune::tls::{ClientTls, ServerTls};
use retune_tests::pki::Authority;
use retune_tests::{EchoClient, EchoServer, HOLD, Note, Service, millis, note, until};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::client::GrpcService;
use tonic::codegen::{Body, Bytes, StdError};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint, ServerTlsConfig};
use tonic::{Code, Status};

use retune_tests::node::{Node, within};

async fn exercise<T>(transport: T, service: &Service)
where
    T: GrpcService<tonic::body::Body, Error: Into<StdError>>,
    T::ResponseBody: Body<Data = Bytes, Error: Into<StdError> + Send> + Send + 'static,
{
    let mut client = EchoClient::new(transport);
    let large = Note { payload: vec![7; 2 << 20], number: 3, ..note("large") };
    assert!(client.get(large.clone()).await.unwrap().into_inner() == large);
    client.tell(note("")).await.unwrap();
    let uploaded = client.upload(stream::iter(vec![large.clone(); 3])).await;
    assert!(uploaded.unwrap().into_inner() == large);
    let downloaded = client.download(large.clone()).await.unwrap().into_inner();
    assert!(downloaded.try_collect::<Vec<_>>().await.unwrap() == vec![large; 3]);

    let (sender, notes) = mpsc::unbounded_channel();
    let mut replies = client.chat(UnboundedReceiverStream::new(notes)).await.unwrap().into_inner();
    for text in ["ping", "pong"] {
        sender.send(note(text)).unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(note(text)));
    }
    drop((sender, replies));

    // tonic reports its own timer as CANCELLED.
    let late = client.get(within(millis(50), note(HOLD))).await.unwrap_err();
    assert!(matches!(late.code(), Code::DeadlineExceeded | Code::Cancelled), "{late:?}");
    until(|| service.running() == 0).await;

    service.fail_with(Status::with_details(Code::Aborted, "déjà vu", vec![1, 2].into()));
    let status = client.put(note("")).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Aborted, "déjà vu"));
    assert_eq!(status.details(), [1, 2]);
}

#[tokio::test]
async fn our_client_calls_a_tonic_server_in_plain_text_and_over_mutual_tls() {
    let authority = Authority::default();
    let leaf = authority.issue("127.0.0.1");
    for secure in [false, true] {
        let incoming =
            TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        let mut channel = Channel::builder(incoming.local_addr().unwrap());
        let (mut server, service) = (transport::Server::builder(), Service::default());
        if secure {
            let tls = ServerTlsConfig::new()
                .identity(transport::Identity::from_pem(&leaf.pem, &leaf.key))
                .client_ca_root(Certificate::from_pem(authority.pem()));
            server = server.tls_config(tls).unwrap();
            channel = channel.tls(ClientTls::mutual(&leaf.identity(), &authority.pem()).unwrap());
        }
        tokio::spawn(server.serve_with_incoming(EchoServer::new(service.clone()), incoming));
        exercise(channel.build().unwrap(), &service).await;
    }
}

#[tokio::test]
async fn a_tonic_client_calls_our_server_in_plain_text_and_over_mutual_tls() {
    let node = Node::on_loopback(|server| server).await;
    let endpoint = Endpoint::from_shared(format!("http://{}", node.address())).unwrap();
    exercise(endpoint.connect_lazy(), &node.service).await;

    let authority = Authority::default();
    let leaf = authority.issue("127.0.0.1");
    let tls = ServerTls::mutual(&leaf.identity(), &authority.pem()).unwrap();
    let node = Node::on_loopback(|server| server.tls(tls)).await;
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(authority.pem()))
        .identity(transport::Identity::from_pem(&leaf.pem, &leaf.key));
    let endpoint = Endpoint::from_shared(format!("https://{}", node.address())).unwrap();
    exercise(endpoint.tls_config(tls).unwrap().connect_lazy(), &node.service).await;
}
