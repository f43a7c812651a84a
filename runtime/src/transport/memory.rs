//! A client and server joined in memory, for tests. The whole HTTP/2 transport runs, but with no
//! socket, so tokio's paused time never skips ahead of a call in flight.

use std::io;

use futures_util::stream;
use tokio::io::{DuplexStream, duplex};
use tokio::sync::mpsc;

use super::BoxIo;
use crate::{Listener, Target};

/// What each direction of a connection buffers, in place of a socket's.
const BUFFER: usize = 256 << 10;

/// A target for any number of channels, and the listener that they reach. Once the listener is
/// closed, connections are refused.
///
/// ```
/// # use retune::{Channel, Server};
/// # use retune_protos::orders::{*, orders_client::OrdersClient, orders_server::OrdersServer};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (target, listener) = retune::memory::pair();
/// let server = Server::builder().add_service(OrdersServer::new(Shop)).serve(listener)?;
/// let mut orders = OrdersClient::new(Channel::builder(target).build()?);
/// orders.get(OrderId { id: 7 }).await?;
/// # Ok(()) }
/// ```
pub fn pair() -> (Target, Listener) {
    let (dial, mut backlog) = mpsc::unbounded_channel::<io::Result<DuplexStream>>();
    let target = Target::with_connector("memory", move |_| {
        let (client, server) = duplex(BUFFER);
        let accepted = dial.send(Ok(server)).map_err(|_| io::ErrorKind::ConnectionRefused.into());
        Box::pin(async move { accepted.map(|()| Box::new(client) as BoxIo) })
    });
    (target, Listener::from_stream(stream::poll_fn(move |cx| backlog.poll_recv(cx))))
}
