//! A path between channels and one server, in memory, with a delay, a rate and ways to fail.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::{EchoClient, EchoServer, Note, Service, methods};
use futures_util::StreamExt;
use retune::{Channel, ChannelBuilder, Listener, Server, ServerBuilder};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Status};

/// What a socket holds.
const BUFFER: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Up,
    /// It takes nothing, as when TCP gets no acknowledgement.
    Frozen,
    /// It takes everything and delivers nothing, as a broken proxy may.
    Discarding,
}

#[derive(Clone, Default)]
pub struct Link {
    /// Each way.
    delay: Duration,
    bytes_per_second: Option<u32>,
    state: watch::Sender<State>,
    server: Arc<Mutex<Option<UnboundedSender<DuplexStream>>>>,
    dials: Arc<AtomicUsize>,
}

impl Link {
    pub fn with_round_trip(round_trip: Duration) -> Self {
        Self { delay: round_trip / 2, ..Self::default() }
    }

    pub fn at_rate(self, bytes_per_second: u32) -> Self {
        Self { bytes_per_second: Some(bytes_per_second), ..self }
    }

    pub fn set(&self, state: State) {
        self.state.send_replace(state);
    }

    pub fn dials(&self) -> usize {
        self.dials.load(Ordering::Relaxed)
    }

    /// The far ends of the connections that are made from now on.
    pub fn listen(&self) -> UnboundedReceiverStream<DuplexStream> {
        let (dialled, accepted) = unbounded_channel();
        *self.server.lock().unwrap() = Some(dialled);
        UnboundedReceiverStream::new(accepted)
    }

    pub fn serve(&self, edit: impl FnOnce(ServerBuilder) -> ServerBuilder) -> (Server, Service) {
        let service = Service::default();
        let server = edit(Server::builder().add_service(EchoServer::new(service.clone())));
        let listener = Listener::from_stream(self.listen().map(io::Result::Ok));
        (server.serve(listener).unwrap(), service)
    }

    pub fn builder(&self) -> ChannelBuilder {
        let link = self.clone();
        Channel::builder("a:1")
            .methods(methods())
            .connector(move |_| std::future::ready(link.dial()))
    }

    pub fn channel(&self) -> Channel {
        self.builder().build().unwrap()
    }

    pub fn dial(&self) -> io::Result<DuplexStream> {
        self.dials.fetch_add(1, Ordering::Relaxed);
        let ((client, near), (far, server)) = (duplex(BUFFER), duplex(BUFFER));
        let accepted = self.server.lock().unwrap().as_ref().and_then(|it| it.send(server).ok());
        accepted.ok_or(io::ErrorKind::ConnectionRefused)?;
        let (near, far) = (split(near), split(far));
        tokio::spawn(self.clone().carry(near.0, far.1));
        tokio::spawn(self.clone().carry(far.0, near.1));
        Ok(client)
    }

    async fn carry(self, mut from: ReadHalf<DuplexStream>, mut to: WriteHalf<DuplexStream>) {
        // Only what the delay holds may be on its way, so a peer that stops reading is felt.
        let on_the_way = if self.delay.is_zero() { 1 } else { 4_096 };
        let (sent, mut in_flight) = tokio::sync::mpsc::channel::<(Instant, Vec<u8>)>(on_the_way);
        tokio::spawn(async move {
            while let Some((due, bytes)) = in_flight.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                _ = to.write_all(&bytes).await;
            }
            _ = to.shutdown().await;
        });
        let (mut state, mut packet) = (self.state.subscribe(), vec![0; 16 << 10]);
        while let Ok(size @ 1..) = from.read(&mut packet).await {
            if let Some(rate) = self.bytes_per_second {
                sleep(Duration::from_secs(size as u64) / rate).await;
            }
            if *state.wait_for(|it| *it != State::Frozen).await.unwrap() == State::Up {
                _ = sent.send((Instant::now() + self.delay, packet[..size].to_vec())).await;
            }
        }
    }
}

/// A note of about this size, which `Download` repeats so many times.
pub fn sized(bytes: usize, times: u64) -> Note {
    Note { payload: vec![7; bytes], number: times, ..Note::default() }
}

/// A unary call of about this size each way.
pub async fn put(channel: &Channel, bytes: usize, timeout: Duration) -> Result<(), Status> {
    let mut request = Request::new(sized(bytes, 0));
    request.set_timeout(timeout);
    let reply = EchoClient::new(channel.clone()).put(request).await?;
    assert_eq!(reply.get_ref().payload.len(), bytes);
    Ok(())
}
