//! TLS, mutual TLS and changes of certificate.

use retune::tls::{ClientTls, Identity, ServerTls};
use retune::{Channel, Server};
use retune_tests::pki::{Authority, provider};
use retune_tests::{EchoServer, Service, idle, note, open_chat, secs};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::{Code, Request, Status};

use crate::network::Network;
use crate::node::{Node, assert_fails, assert_invalid, put};

/// A server called `a`, with a certificate for that name.
fn secure_server() -> (Network, Authority, Identity, Node) {
    let (network, authority) = (Network::default(), Authority::default());
    let identity = authority.issue("a").identity();
    let node = network.serve_with("a", |server| server.tls(ServerTls::new(&identity).unwrap()));
    (network, authority, identity, node)
}

async fn put_over(network: &Network, tls: ClientTls) -> Result<(), Status> {
    put(&network.builder("https://a").tls(tls).build().unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn a_client_accepts_only_a_trusted_certificate_for_the_right_name() {
    let (network, authority, identity, _node) = secure_server();
    put_over(&network, authority.trusted()).await.unwrap();
    let stranger = put_over(&network, Authority::default().trusted()).await;
    assert_fails(stranger, Code::Unavailable, "invalid peer certificate");

    let other = authority.issue("b");
    identity.replace(other.pem.as_bytes(), other.key.as_bytes()).unwrap();
    assert_fails(put_over(&network, authority.trusted()).await, Code::Unavailable, "not valid for");
    put_over(&network, authority.trusted().server_name("b").unwrap()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn plain_text_and_tls_do_not_talk_to_each_other() {
    let (network, authority, _, _secure) = secure_server();
    assert_fails(put(&network.channel("a:1")).await, Code::Unavailable, "cannot connect to a:1");
    let _plain = network.serve("a");
    assert_fails(put_over(&network, authority.trusted()).await, Code::Unavailable, "a:443");
}

#[tokio::test]
async fn mutual_tls_gives_a_handler_the_clients_certificate_and_address() {
    let authority = Authority::default();
    let (seen, mut peers) = mpsc::unbounded_channel();
    let echo = EchoServer::with_interceptor(Service::default(), move |request: Request<()>| {
        _ = seen.send((request.peer_certs(), request.remote_addr(), request.local_addr()));
        Ok(request)
    });
    let tls =
        ServerTls::mutual(&authority.issue("127.0.0.1").identity(), &authority.pem()).unwrap();
    let server = Server::builder().add_service(echo).tls(tls).bind("127.0.0.1:0").await.unwrap();
    let till = authority.issue("till");
    let tls = ClientTls::mutual(&till.identity(), &authority.pem()).unwrap();
    put(&Channel::builder(server.local_addr()).tls(tls).build().unwrap()).await.unwrap();

    let (certificates, remote, local) = peers.recv().await.unwrap();
    assert_eq!(certificates.unwrap()[0].to_vec(), till.der);
    assert!(remote.unwrap().ip().is_loopback());
    assert_eq!(local, Some(server.local_addr()));
}

#[tokio::test(start_paused = true)]
async fn mutual_tls_turns_away_strangers_and_only_if_optional_admits_the_anonymous() {
    let (network, authority, identity, _) = secure_server();
    let as_client_of = |issuer: &Authority| {
        ClientTls::mutual(&issuer.issue("till").identity(), &authority.pem()).unwrap()
    };
    for (tls, admits_anonymous) in [
        (ServerTls::mutual(&identity, &authority.pem()), false),
        (ServerTls::optionally_mutual(&identity, &authority.pem()), true),
    ] {
        let _node = network.serve_with("a", |server| server.tls(tls.unwrap()));
        put_over(&network, as_client_of(&authority)).await.unwrap();
        let stranger = put_over(&network, as_client_of(&Authority::default())).await;
        assert_fails(stranger, Code::Unavailable, "cannot connect to a:443");
        assert_eq!(put_over(&network, authority.trusted()).await.is_ok(), admits_anonymous);
    }
}

#[tokio::test(start_paused = true)]
async fn a_certificate_replaced_before_its_key_keeps_the_old_identity_and_open_streams() {
    let (network, old, _, _) = secure_server();
    let new = Authority::default();
    let (before, after) = (old.issue("a"), new.issue("a"));
    let identity = before.identity();
    let _node = network.serve_with("a", |server| server.tls(ServerTls::new(&identity).unwrap()));
    let channel = network.builder("https://a").tls(old.trusted()).build().unwrap();
    let (sender, mut replies) = open_chat(&channel).await;

    let mismatched = identity.replace(after.pem.as_bytes(), before.key.as_bytes());
    assert_invalid(mismatched, "the certificate and its key");
    put_over(&network, old.trusted()).await.unwrap();

    tokio::time::sleep(secs(1)).await;
    identity.replace(after.pem.as_bytes(), after.key.as_bytes()).unwrap();
    put_over(&network, new.trusted()).await.unwrap();
    put_over(&network, old.trusted()).await.unwrap_err();
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
}

#[tokio::test(start_paused = true)]
async fn silent_and_plain_text_clients_lose_only_their_own_connections() {
    let (network, authority, _, _node) = secure_server();
    let start = Instant::now();
    let [mut silent, mut plain, mut halting] = [(); 3].map(|()| network.dial("a").unwrap());
    plain.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    halting.write_all(&[22, 3, 1, 2, 0]).await.unwrap();
    let good = network.builder("https://a").tls(authority.trusted()).build().unwrap();
    put(&good).await.unwrap();
    plain.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(start.elapsed(), secs(0));

    for stuck in [&mut silent, &mut halting] {
        stuck.read_to_end(&mut Vec::new()).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), 10);
    }
    idle().await;
    put(&good).await.unwrap();
    assert_eq!(network.dials("a").len(), 4);
}

#[tokio::test]
async fn clients_that_reset_during_the_handshake_do_not_disturb_the_listener() {
    let authority = Authority::default();
    let tls = ServerTls::new(&authority.issue("127.0.0.1").identity()).unwrap();
    let node = Node::on_loopback(|server| server.tls(tls)).await;
    for sent in 0..20 {
        let mut rude = TcpStream::connect(node.address()).await.unwrap();
        rude.write_all(&[22, 3, 1, 2, 0][..sent % 5]).await.unwrap();
        rude.set_zero_linger().unwrap();
    }
    put(&Channel::builder(node.address()).tls(authority.trusted()).build().unwrap()).await.unwrap();
}

#[test]
fn bad_pem_is_an_error_that_says_which_part() {
    let authority = Authority::default();
    let leaf = authority.issue("a");
    let (chain, key) = (leaf.pem.as_bytes(), leaf.key.as_bytes());
    assert_invalid(Identity::from_pem(provider(), key, key), "the certificate chain: no PEM");
    assert_invalid(Identity::from_pem(provider(), chain, chain), "the private key");
    assert_invalid(ClientTls::new(provider(), b""), "the authorities: no PEM");
    assert_invalid(authority.trusted().server_name("a b"), "the server name \"a b\"");
}
