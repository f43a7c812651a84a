//! TLS, mutual TLS and changes of certificate.

use std::sync::Arc;

use retune::tls::{ClientTls, Identity, ServerTls};
use retune::{Channel, Server};
use retune_tests::pki::{Authority, Leaf, provider};
use retune_tests::{EchoServer, Service, idle, note, open_chat, secs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tonic::{Code, Request, Status};

use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, assert_invalid, put};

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

/// Mutual TLS with rustls's own defaults, which resume sessions, as another stack would have it.
fn resuming(authority: &Authority, leaf: &Leaf) -> (ClientTls, ServerTls) {
    let (provider, mut roots) = (Arc::new(provider()), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_slice(&authority.pem()).unwrap()).unwrap();
    let chain = || vec![leaf.der.clone().into()];
    let key = || PrivateKeyDer::from_pem_slice(leaf.key.as_bytes()).unwrap();
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.clone().into(), Arc::clone(&provider));
    let client = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(chain(), key());
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(chain(), key());
    (client.unwrap().into(), server.unwrap().into())
}

#[tokio::test]
async fn a_replaced_client_certificate_is_presented_on_every_later_connection() {
    let authority = Authority::default();
    let host = authority.issue("127.0.0.1");
    let ours = ServerTls::mutual(&host.identity(), &authority.pem()).unwrap();
    for tls in [ours, resuming(&authority, &host).1] {
        let (seen, mut presented) = mpsc::unbounded_channel();
        let echo = EchoServer::with_interceptor(Service::default(), move |request: Request<()>| {
            _ = seen.send(request.peer_certs().unwrap()[0].to_vec());
            Ok(request)
        });
        let server = Server::builder().add_service(echo).tls(tls).bind("127.0.0.1:0").await;
        let (server, identity) = (server.unwrap(), authority.issue("till").identity());
        let tls = ClientTls::mutual(&identity, &authority.pem()).unwrap();
        for leaf in [(); 3].map(|()| authority.issue("till")) {
            identity.replace(leaf.pem.as_bytes(), leaf.key.as_bytes()).unwrap();
            let channel = Channel::builder(server.local_addr()).tls(tls.clone());
            put(&channel.build().unwrap()).await.unwrap();
            assert!(
                presented.recv().await.unwrap() == leaf.der,
                "an old certificate was presented"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_replaced_server_certificate_is_shown_to_a_client_that_would_resume() {
    let (network, authority, identity, _node) = secure_server();
    let (client, _) = resuming(&authority, &authority.issue("till"));
    put_over(&network, client.clone()).await.unwrap();
    let other = authority.issue("b");
    identity.replace(other.pem.as_bytes(), other.key.as_bytes()).unwrap();
    assert_fails(put_over(&network, client).await, Code::Unavailable, "not valid for");
}

#[tokio::test(start_paused = true)]
async fn an_earlier_session_does_not_carry_an_expired_certificate_past_either_side() {
    let (authority, lifetime) = (Authority::default(), secs(3));
    let lasting = authority.issue("a").identity();
    let (their_client, their_server) = resuming(&authority, &authority.issue_for("a", lifetime));
    let pairs = [
        (their_client, ServerTls::mutual(&lasting, &authority.pem()).unwrap()),
        (ClientTls::mutual(&lasting, &authority.pem()).unwrap(), their_server),
    ];
    let pairs = pairs.map(|(client, tls)| {
        let network = Network::default();
        (network.serve_with("a", |server| server.tls(tls)), network, client)
    });
    for (_, network, client) in &pairs {
        put_over(network, client.clone()).await.unwrap();
    }
    // Certificates go by the wall clock, in whole seconds.
    std::thread::sleep(lifetime + secs(1));
    for (_, network, client) in &pairs {
        assert_fails(put_over(network, client.clone()).await, Code::Unavailable, "a:443");
    }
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

#[tokio::test(start_paused = true)]
async fn pem_files_may_have_a_byte_order_mark() {
    let marked = |pem: &[u8]| ["\u{feff}".as_bytes(), pem].concat();
    let (network, authority, identity, _node) = secure_server();
    let leaf = authority.issue("a");
    identity.replace(&marked(leaf.pem.as_bytes()), &marked(leaf.key.as_bytes())).unwrap();
    let (ours, other) = (marked(&authority.pem()), marked(&Authority::default().pem()));
    for bundle in [[&ours[..], &other].concat(), [&other[..], &ours].concat()] {
        put_over(&network, ClientTls::new(provider(), &bundle).unwrap()).await.unwrap();
    }
}
