//! Authorities that are replaced while peers connect and call. A number stands for an authority.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use h2::frame::Frame;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use crate::explore::{finished, meanwhile, race, sample, settle};
use crate::peer::{Peer, end, request};
use crate::rt;
use crate::server::{Handlers, WINDOW};
use crate::socket::Socket;
use crate::transport::server::{Listener, Settings, Transport};
use crate::transport::trust::{Trust, TrustStore};

type Store = Arc<TrustStore<Vec<u8>>>;

/// A handshake with a peer whose certificate is from `issuer`, in the steps that TLS takes.
fn handshake(store: &Store, issuer: u8) -> Option<Trust> {
    let (authorities, mut trust) = (store.current(), Trust::new(|| Duration::MAX));
    let verify = move |authorities: &Arc<Vec<u8>>| authorities.contains(&issuer);
    verify(&authorities).then(|| {
        store.register(&mut trust, &authorities, verify);
        trust
    })
}

/// A server with one client, which ignores GOAWAY.
fn serve(trust: Trust) -> (Arc<Transport>, Peer) {
    let transport = Transport::new(Settings { keepalive: None, ..Settings::default() });
    let (peer, socket) = Peer::client(WINDOW);
    let sockets = stream::iter([Ok::<_, Infallible>(Verified(socket, trust))]);
    transport.start(Listener::from_stream(sockets.chain(stream::pending())), Handlers::default());
    settle();
    (transport, peer)
}

fn finish(transport: &Transport, peer: &Peer) {
    peer.close();
    transport.drain();
    settle();
    assert_eq!(transport.report().connections, 0);
}

fn has_go_away(peer: &Peer) -> bool {
    peer.frames().iter().any(|frame| matches!(frame, Frame::GoAway { .. }))
}

/// Two replacements both remove authority 1 and keep 2. The outcome is whether the handshake of 1's
/// peer came in time to succeed.
pub fn a_handshake_that_crosses_a_replacement_is_not_left_trusted() {
    sample(600, [false, true], || {
        let store = Arc::new(TrustStore::new(vec![1, 2]));
        let earlier = [1, 2, 2, 1].map(|issuer| handshake(&store, issuer).unwrap());
        let [removed, kept] = [1, 2].map(|issuer| {
            let store = Arc::clone(&store);
            rt::spawn(async move { handshake(&store, issuer) })
        });
        for authorities in [vec![2], vec![2, 3]] {
            let (store, removed) = (Arc::clone(&store), earlier[0].clone());
            meanwhile(move || {
                store.replace(authorities);
                assert!(removed.has_lapsed(), "a replacement returned before it took effect");
            });
        }
        race();
        assert_eq!(earlier.each_ref().map(Trust::has_lapsed), [true, false, false, true]);
        assert!(!finished(kept).unwrap().has_lapsed());
        finished(removed).inspect(|trust| assert!(trust.has_lapsed())).is_some()
    });
}

/// Request 1 is open, 3 crosses the replacement, and 5 is sent once that has returned.
pub fn no_request_is_served_after_its_authority_is_removed() {
    sample(600, ["OK", "refused"], || {
        let store = Arc::new(TrustStore::new(vec![1]));
        let (transport, peer) = serve(handshake(&store, 1).unwrap());
        peer.send([request(1, "/echo", false)]);
        settle();
        peer.meanwhile(move |peer| {
            peer.send([request(3, "/echo", true)]);
            store.replace(vec![2]);
            peer.send([request(5, "/echo", true), end(1)]);
        });
        race();
        assert_eq!([1, 5].map(|id| peer.stream(id).ending()), ["OK", "refused"]);
        let crossing = peer.stream(3).ending();
        finish(&transport, &peer);
        crossing
    });
}

/// No request comes to wake the connection.
pub fn an_idle_connection_goes_away_when_its_authority_is_removed() {
    sample(100, [true], || {
        let store = Arc::new(TrustStore::new(vec![1]));
        let (transport, peer) = serve(handshake(&store, 1).unwrap());
        peer.send_meanwhile([Frame::Ping]);
        meanwhile(move || store.replace(vec![2]));
        race();
        let has_gone_away = has_go_away(&peer);
        finish(&transport, &peer);
        has_gone_away
    });
}

/// The wall clock jumps past the expiry, as after a suspend, and a minute goes by.
pub fn a_connection_takes_no_request_once_its_certificate_has_expired() {
    sample(100, ["refused"], || {
        let left = Arc::new(rt::SyncRefCell::new(Duration::from_secs(3600)));
        let clock = Arc::clone(&left);
        let (transport, peer) = serve(Trust::new(move || *clock.borrow_mut()));
        rt::advance_to(Duration::from_secs(60));
        settle();
        assert!(!has_go_away(&peer), "the certificate is still valid");
        *left.borrow_mut() = Duration::ZERO;
        peer.send_meanwhile([Frame::Ping]);
        meanwhile(|| rt::advance_to(Duration::from_secs(120)));
        race();
        assert!(has_go_away(&peer));
        peer.send([request(1, "/echo", true)]);
        settle();
        let ending = peer.stream(1).ending();
        finish(&transport, &peer);
        ending
    });
}

/// A request that crosses the notice is served. A client that comes back with the same certificate
/// gets no second notice, or it would reconnect without end.
pub fn a_client_gets_one_notice_of_its_expiry() {
    sample(200, ["OK"], || {
        let expiry = rt::now() + Duration::from_secs(30);
        let trust = || Trust::new(move || expiry.saturating_duration_since(rt::now()));
        let (transport, peer) = serve(trust());
        peer.send_meanwhile([request(1, "/echo", true)]);
        meanwhile(|| rt::advance_to(Duration::from_secs(20)));
        race();
        let (other, returned) = serve(trust());
        assert_eq!([&peer, &returned].map(has_go_away), [true, false]);
        finish(&transport, &peer);
        finish(&other, &returned);
        peer.stream(1).ending()
    });
}

/// A socket that hands the server its `Trust` as TLS does, among the connection's extensions.
struct Verified(Socket, Trust);

impl Connected for Verified {
    type ConnectInfo = Trust;

    fn connect_info(&self) -> Trust {
        self.1.clone()
    }
}

impl AsyncRead for Verified {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Verified {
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
