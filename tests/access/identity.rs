//! `Call::peer_identity`, on our server and under tonic's.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_util::StreamExt;
use rcgen::{CertificateParams, SerialNumber};
use retune::stock::{AccessRule, Authorize};
use retune::tls::{PeerIdentity, ServerTls};
use retune::{Call, Chain, Channel, Interceptor, Listener, Next, Outcome, ServerLayer};
use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, failures_in, put};
use retune_tests::pki::Authority;
use retune_tests::{EchoServer, Service};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;
use tonic::transport::server::{Connected, TcpIncoming};
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

/// Keeps each call's identity, so no two that were parsed apart can share an address.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<Option<PeerIdentity>>>>);

impl Interceptor for Seen {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.0.lock().unwrap().push(call.peer_identity());
        next.run(call).await
    }
}

impl Seen {
    /// Makes calls side by side on two connections, each with a certificate of its own.
    async fn check(&self, authority: &Authority, address: std::net::SocketAddr) {
        for name in ["web, east", "till"] {
            let leaf = authority.issue_named(name, &["shop.example", "spiffe://shop/a"]);
            let tls = authority.trusted().identity(&leaf.identity());
            let channel = Channel::builder(address).tls(tls).build().unwrap();
            futures_util::future::try_join_all((0..50).map(|_| put(&channel))).await.unwrap();

            let seen = std::mem::take(&mut *self.0.lock().unwrap());
            let first = seen[0].as_ref().unwrap();
            let subject = format!("CN={},O=Shop", name.replace(',', "\\,"));
            assert_eq!(
                Vec::from_iter(first.names()),
                ["spiffe://shop/a", "shop.example", &subject]
            );
            assert_eq!(first.name(), "spiffe://shop/a");
            let is_shared = |it: &PeerIdentity| std::ptr::eq(it.subject(), first.subject());
            assert_eq!(seen.iter().flatten().filter(|it| is_shared(it)).count(), 50);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn our_server_parses_each_connections_certificate_once() {
    let (authority, seen) = (Authority::default(), Seen::default());
    let tls = ServerTls::mutual(&authority.issue("127.0.0.1").identity(), &authority.pem());
    let node = Node::on_loopback(|server| server.tls(tls.unwrap())).await;
    node.server.control().set_interceptors(Chain::new().with(seen.clone())).unwrap();
    seen.check(&authority, node.address()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn so_does_a_layer_over_tonics_tls() {
    let (authority, seen) = (Authority::default(), Seen::default());
    let leaf = authority.issue("127.0.0.1");
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(&leaf.pem, &leaf.key))
        .client_ca_root(Certificate::from_pem(authority.pem()));
    let layer = ServerLayer::builder().build().unwrap();
    layer.control().set_interceptors(Chain::new().with(seen.clone())).unwrap();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap();
    let mut server = tonic::transport::Server::builder().tls_config(tls).unwrap().layer(layer);
    let router = server.add_service(EchoServer::new(Service::default()));
    tokio::spawn(router.serve_with_incoming(incoming));
    seen.check(&authority, address).await;
}

#[tokio::test(start_paused = true)]
async fn only_a_connections_first_call_allocates_for_its_identity() {
    struct Count(Mutex<Vec<bool>>);

    impl Interceptor for Count {
        async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
            let made = allocation_counter::measure(|| assert!(call.peer_identity().is_some()));
            self.0.lock().unwrap().push(made.count_total > 0);
            next.run(call).await
        }
    }

    let (network, authority) = (Network::default(), Authority::default());
    let tls = ServerTls::mutual(&authority.issue("a").identity(), &authority.pem()).unwrap();
    let node = network.serve_with("a", |server| server.tls(tls));
    let count = Arc::new(Count(Mutex::default()));
    node.server.control().set_interceptors(Chain::new().with(Arc::clone(&count))).unwrap();
    let tls = authority.trusted().identity(&authority.issue("till").identity());
    let channel = network.builder("https://a").tls(tls).build().unwrap();
    assert_eq!(failures_in(3, &channel).await, 0);
    assert_eq!(*count.0.lock().unwrap(), [true, false, false]);
}

fn all_but_till() -> Chain {
    let till = AccessRule::new("till").unwrap().principals(["till"]);
    Chain::new().with(Authorize::new("p", [AccessRule::new("all").unwrap()]).unwrap().deny(till))
}

#[tokio::test(start_paused = true)]
async fn a_deny_rule_holds_on_a_listener_with_its_own_connect_info_and_for_unreadable_names() {
    let (network, authority) = (Network::default(), Authority::default());
    let sockets = UnboundedReceiverStream::new(network.listen("a"));
    let listener = Listener::from_stream(sockets.map(|it| io::Result::Ok(Tunnel(it))));
    let tls = ServerTls::mutual(&authority.issue("a").identity(), &authority.pem()).unwrap();
    let node = Node::serve(listener, |server| server.tls(tls));
    node.server.control().set_interceptors(all_but_till()).unwrap();
    let put_as = async |params: &CertificateParams| {
        let tls = authority.trusted().identity(&authority.sign(params).identity());
        put(&network.builder("https://a").tls(tls).build().unwrap()).await
    };
    let named = |name: &str| CertificateParams::new([name.to_owned()]).unwrap();
    put_as(&named("web")).await.unwrap();
    assert_fails(put_as(&named("till")).await, Code::PermissionDenied, "may not");

    // rustls lets a serial number be longer than RFC 5280 does.
    let mut odd = named("till");
    odd.serial_number = Some(SerialNumber::from_slice(&[1; 40]));
    assert_fails(put_as(&odd).await, Code::PermissionDenied, "may not");
}

struct Tunnel(DuplexStream);

impl Connected for Tunnel {
    type ConnectInfo = &'static str;

    fn connect_info(&self) -> &'static str {
        "a tunnel"
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
