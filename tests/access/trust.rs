//! Open connections whose peer loses its trust, by a replacement or by expiry.

use retune::Channel;
use retune::tls::{Authorities, ClientTls, ServerTls};
use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, assert_invalid, put};
use retune_tests::pki::{Authority, provider};
use retune_tests::{idle, note, open_chat, secs, until};
use tonic::Code;

fn connect(network: &Network, tls: ClientTls) -> Channel {
    network.builder("https://a").tls(tls).build().unwrap()
}

fn connections(node: &Node) -> usize {
    node.server.control().report().transport.unwrap().connections
}

#[tokio::test(start_paused = true)]
async fn a_server_drains_only_the_clients_of_a_removed_authority() {
    let (network, old, new) = (Network::default(), Authority::default(), Authority::default());
    let authorities = Authorities::from_pem(&[old.pem(), new.pem()].concat()).unwrap();
    let tls = ServerTls::optionally_mutual_with(&new.issue("a").identity(), &authorities).unwrap();
    let node = network.serve_with("a", |server| server.tls(tls));
    let client = |of: &Authority| new.trusted().identity(&of.issue("till").identity());
    let [removed, idler, kept, anonymous] =
        [client(&old), client(&old), client(&new), new.trusted()].map(|it| connect(&network, it));
    let (sender, mut replies) = open_chat(&removed).await;
    for channel in [&idler, &kept, &anonymous] {
        put(channel).await.unwrap();
    }

    assert_invalid(authorities.replace(b""), "no PEM certificate");
    put(&removed).await.unwrap();
    authorities.replace(&new.pem()).unwrap();
    node.hits();
    assert_fails(put(&removed).await, Code::Unavailable, "a:443");
    idle().await;
    assert_eq!((node.hits(), connections(&node)), (0, 3));

    let dials = network.dials("a").len();
    put(&kept).await.unwrap();
    put(&anonymous).await.unwrap();
    assert_eq!(network.dials("a").len(), dials, "the trusted keep their connections");
    sender.send(note("still open")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still open")));
    drop(sender);
    assert_eq!(replies.message().await.unwrap(), None);
    idle().await;
    assert_eq!(connections(&node), 2);
}

#[tokio::test(start_paused = true)]
async fn a_client_sends_nothing_more_to_a_server_of_a_removed_authority() {
    let (network, old, new) = (Network::default(), Authority::default(), Authority::default());
    let identity = old.issue("a").identity();
    let node = network.serve_with("a", |server| server.tls(ServerTls::new(&identity).unwrap()));
    let authorities = Authorities::from_pem(&old.pem()).unwrap();
    let channel = connect(&network, ClientTls::with_authorities(provider(), &authorities).unwrap());
    let (sender, mut replies) = open_chat(&channel).await;

    authorities.replace(&[new.pem(), old.pem()].concat()).unwrap();
    put(&channel).await.unwrap();
    assert_eq!((node.hits(), network.dials("a").len()), (2, 1));

    // No task runs between the replacement and the call.
    authorities.replace(&new.pem()).unwrap();
    assert_fails(put(&channel).await, Code::Unavailable, "invalid peer certificate");
    assert_eq!(node.hits(), 0);
    sender.send(note("still open")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still open")));
    drop((sender, replies));
    idle().await;
    assert_eq!(connections(&node), 0);

    let leaf = new.issue("a");
    identity.replace(leaf.pem.as_bytes(), leaf.key.as_bytes()).unwrap();
    tokio::time::sleep(secs(5)).await;
    put(&channel).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_crosses_a_replacement_gains_nothing() {
    for crossing in 0..5 {
        let (network, old, new) = (Network::default(), Authority::default(), Authority::default());
        network.delay(secs(1));
        let authorities = Authorities::from_pem(&old.pem()).unwrap();
        let tls = ServerTls::mutual_with(&new.issue("a").identity(), &authorities).unwrap();
        let node = network.serve_with("a", |server| server.tls(tls));
        let channel = connect(&network, new.trusted().identity(&old.issue("till").identity()));
        let call = tokio::spawn(async move { put(&channel).await });
        tokio::time::sleep(secs(crossing) + secs(1) / 2).await;
        assert_eq!(node.hits(), 0, "the call was too quick to cross anything");
        authorities.replace(&new.pem()).unwrap();
        call.await.unwrap().unwrap_err();
        assert_eq!(node.hits(), 0);
    }
}

/// Certificates go by the wall clock, so this takes a few seconds.
#[tokio::test]
async fn an_open_connection_ends_with_its_peers_certificate_and_a_renewed_peer_goes_on() {
    let authority = Authority::default();
    let scene = async |is_clients: bool, is_renewed: bool| {
        let network = Network::default();
        let (brief, lasting) = (authority.issue_for("a", secs(3)), authority.issue("a"));
        let (expiring, other) = (brief.identity(), lasting.identity());
        let (client, server) = if is_clients { (&expiring, &other) } else { (&other, &expiring) };
        let tls = ServerTls::mutual(server, &authority.pem()).unwrap();
        let node = network.serve_with("a", |server| server.tls(tls));
        let channel = connect(&network, authority.trusted().identity(client));
        put(&channel).await.unwrap();
        let expires = expiring.expires().unwrap();
        if is_renewed {
            expiring.replace(lasting.pem.as_bytes(), lasting.key.as_bytes()).unwrap();
        }

        tokio::time::sleep(secs(2)).await;
        until(|| connections(&node) == 0 || network.dials("a").len() > 1).await;
        assert!(std::time::SystemTime::now() >= expires, "the connection ended early");
        assert_eq!(put(&channel).await.is_ok(), is_renewed);
    };
    tokio::join!(scene(true, false), scene(true, true), scene(false, false), scene(false, true));
}
