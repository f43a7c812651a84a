//! Hosts joined in memory, so that a test with many servers can still pause time.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::methods;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use h2::client::SendRequest;
use retune::{Channel, ChannelBuilder, Listener, ServerBuilder, Target};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::node::Node;

const BUFFER: usize = 64 << 10;

type Filter = Arc<dyn Fn(&mut Vec<u8>) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    listeners: HashMap<String, UnboundedSender<DuplexStream>>,
    dials: Vec<(String, Instant)>,
    filter: Option<Filter>,
    delay: Duration,
}

impl Network {
    /// The connections made to `host`, which refuses them once this is dropped.
    pub fn listen(&self, host: &str) -> UnboundedReceiver<DuplexStream> {
        let (dialled, accepted) = unbounded_channel();
        self.0.lock().unwrap().listeners.insert(host.to_owned(), dialled);
        accepted
    }

    pub fn listener(&self, host: &str) -> Listener {
        Listener::from_stream(UnboundedReceiverStream::new(self.listen(host)).map(io::Result::Ok))
    }

    pub fn serve(&self, host: &str) -> Node {
        self.serve_with(host, |server| server)
    }

    pub fn serve_with(
        &self,
        host: &str,
        edit: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Node {
        Node::serve(self.listener(host), edit)
    }

    pub fn builder(&self, target: impl Into<Target>) -> ChannelBuilder {
        let network = self.clone();
        let dial = move |uri: http::Uri| std::future::ready(network.dial(uri.host().unwrap()));
        Channel::builder(target).methods(methods()).connector(dial)
    }

    pub fn channel(&self, target: impl Into<Target>) -> Channel {
        self.builder(target).build().unwrap()
    }

    /// A channel to port 1 of each of `hosts`, once it has dialled them all.
    pub async fn connected(
        &self,
        hosts: &[&str],
        edit: impl FnOnce(ChannelBuilder) -> ChannelBuilder,
    ) -> Channel {
        let target = Target::list(hosts.iter().map(|host| format!("{host}:1")));
        let channel = edit(self.builder(target)).build().unwrap();
        channel.connect().await.unwrap();
        crate::idle().await;
        channel
    }

    /// A client that checks nothing that it sends or gets.
    pub async fn h2_client(&self, host: &str) -> SendRequest<Bytes> {
        let (client, connection) = h2::client::handshake(self.dial(host).unwrap()).await.unwrap();
        tokio::spawn(connection);
        client
    }

    pub fn dial(&self, host: &str) -> io::Result<DuplexStream> {
        let mut state = self.0.lock().unwrap();
        state.dials.push((host.to_owned(), Instant::now()));
        let (mut client, server) = duplex(BUFFER);
        let accepted = state.listeners.get(host).and_then(|listener| listener.send(server).ok());
        accepted.ok_or(io::ErrorKind::ConnectionRefused)?;
        if let Some(filter) = &state.filter {
            let (near, far) = duplex(BUFFER);
            let (up, down) = (split(far), split(std::mem::replace(&mut client, near)));
            tokio::spawn(relay(up.0, down.1, Arc::clone(filter), state.delay));
            tokio::spawn(relay(down.0, up.1, Arc::clone(filter), state.delay));
        }
        Ok(client)
    }

    /// When `host` was dialled.
    pub fn dials(&self, host: &str) -> Vec<Instant> {
        let state = self.0.lock().unwrap();
        state.dials.iter().filter(|(dialled, _)| dialled == host).map(|(_, at)| *at).collect()
    }

    /// Lets `filter` change the bytes of later connections, in both directions.
    pub fn filter(&self, filter: impl Fn(&mut Vec<u8>) + Send + Sync + 'static) {
        self.0.lock().unwrap().filter = Some(Arc::new(filter));
    }

    /// Has later connections gather what is sent for this long, and deliver it together.
    pub fn delay(&self, delay: Duration) {
        self.filter(|_| ());
        self.0.lock().unwrap().delay = delay;
    }
}

async fn relay(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    filter: Filter,
    delay: Duration,
) {
    let mut bytes = Vec::with_capacity(BUFFER);
    while let Ok(1..) = from.read_buf(&mut bytes).await {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
            _ = from.read_buf(&mut bytes).now_or_never();
        }
        filter(&mut bytes);
        _ = to.write_all(&bytes).await;
        bytes.clear();
    }
    _ = to.shutdown().await;
}
