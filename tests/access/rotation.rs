//! A certificate and then the whole authority are rotated on disk, on both sides, under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use retune::tls::{ClientTls, ServerTls};
use retune::{Channel, Shape};
use retune_tests::node::{Node, put};
use retune_tests::pki::{Authority, Leaf, provider};
use retune_tests::{EchoClient, call, note, open_chat, until};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::task::JoinSet;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::mount::{Mount, Way, loaded};

const HOST: &str = "127.0.0.1";

/// Callers that go on until they are stopped, and panic at the first failure.
#[derive(Default)]
struct Load {
    callers: JoinSet<()>,
    calls: Arc<AtomicUsize>,
    is_over: Arc<AtomicBool>,
}

impl Load {
    fn add(&mut self, channel: &Channel, shape: Shape) {
        let (channel, calls, is_over) = (channel.clone(), self.calls.clone(), self.is_over.clone());
        self.callers.spawn(async move {
            while !is_over.load(Ordering::Relaxed) {
                call(channel.clone(), shape, note("load")).await.unwrap();
                calls.fetch_add(1, Ordering::Relaxed);
            }
        });
    }

    fn add_tonics(&mut self, endpoint: &Endpoint) {
        let (channel, is_over) = (endpoint.connect_lazy(), self.is_over.clone());
        self.callers.spawn(async move {
            while !is_over.load(Ordering::Relaxed) {
                assert!(gets_through(&channel).await);
            }
        });
    }

    async fn goes_on(&self) {
        let wanted = self.calls.load(Ordering::Relaxed) + 50;
        until(|| self.calls.load(Ordering::Relaxed) >= wanted).await;
    }

    async fn finish(self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.callers.join_all().await;
    }
}

/// A client with rustls's own defaults, which would resume a session if it were offered one.
fn resuming(leaf: &Leaf, authorities: &[u8]) -> ClientTls {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities).flatten());
    let key = PrivateKeyDer::from_pem_slice(leaf.key.as_bytes()).unwrap();
    let config = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![leaf.der.clone().into()], key);
    config.unwrap().into()
}

fn tonics(node: &Node, leaf: &Leaf, authorities: &[u8]) -> Endpoint {
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(authorities))
        .identity(Identity::from_pem(&leaf.pem, &leaf.key));
    Endpoint::from_shared(format!("https://{}", node.address())).unwrap().tls_config(tls).unwrap()
}

async fn gets_through(channel: &tonic::transport::Channel) -> bool {
    EchoClient::new(channel.clone()).put(note("old")).await.is_ok()
}

async fn rotate(way: Way) {
    let (old, new) = (Authority::default(), Authority::default());
    let both = [old.pem(), new.pem()].concat();
    let mounts = [(); 2].map(|()| Mount::new(way, &old.issue(HOST), &old.pem()));
    let sides = [mounts[0].follow().await, mounts[1].follow().await];
    let node = Node::on_loopback(|server| server.tls(sides[0].server_tls().unwrap())).await;
    let dial = |node: &Node, tls| Channel::builder(node.address()).tls(tls).build().unwrap();
    let ours = || sides[1].client_tls().unwrap();

    // These peers never leave the old authority, though they trust the new one too.
    let (leaf, session) = (old.issue(HOST), resuming(&old.issue(HOST), &both));
    let (left_behind, endpoint) = (dial(&node, session.clone()), tonics(&node, &leaf, &both));
    let tonic_channel = endpoint.connect_lazy();
    let old_tls = ServerTls::mutual(&leaf.identity(), &both).unwrap();
    let old_server = Node::on_loopback(|server| server.tls(old_tls)).await;
    let to_old_server = dial(&old_server, ours());

    let (channel, mut load) = (dial(&node, ours()), Load::default());
    let (sender, mut replies) = open_chat(&channel).await;
    for shape in [Shape::Unary, Shape::ClientStreaming, Shape::ServerStreaming, Shape::Duplex] {
        load.add(&channel, shape);
        load.add(&dial(&node, ours()), shape);
    }
    let steps = [(&old, old.pem()), (&old, both.clone()), (&new, both.clone()), (&new, new.pem())];
    for (step, (issuer, trusted)) in steps.into_iter().enumerate() {
        // tonic cannot change its certificate, so it joins once the server trusts the new authority.
        if step == 2 {
            load.add_tonics(&tonics(&node, &new.issue(HOST), &both));
        }
        put(&left_behind).await.unwrap();
        put(&to_old_server).await.unwrap();
        assert!(gets_through(&tonic_channel).await);
        for (mount, side) in mounts.iter().zip(&sides) {
            load.goes_on().await;
            loaded(side, || mount.save(&issuer.issue(HOST), &trusted)).await;
            put(&dial(&node, ours())).await.unwrap();
        }
    }
    load.goes_on().await;
    load.finish().await;
    sender.send(note("still open")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still open")));

    _ = (node.hits(), old_server.hits());
    for _ in 0..3 {
        put(&left_behind).await.unwrap_err();
        put(&dial(&node, session.clone())).await.unwrap_err();
        assert!(!gets_through(&tonic_channel).await);
        assert!(!gets_through(&endpoint.connect_lazy()).await);
        put(&to_old_server).await.unwrap_err();
        put(&dial(&old_server, ours())).await.unwrap_err();
    }
    assert_eq!((node.hits(), old_server.hits()), (0, 0));
    assert!(gets_through(&tonics(&node, &new.issue(HOST), &new.pem()).connect_lazy()).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn by_rename_no_call_fails_and_the_old_authority_is_shut_out() {
    rotate(Way::Rename).await;
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn by_the_kubelets_swap_no_call_fails_and_the_old_authority_is_shut_out() {
    rotate(Way::DataSwap).await;
}
