//! Calls of every shape behind one function.

use futures_util::TryStreamExt;
use retune::{Channel, Shape};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use crate::{EchoClient, Note};

/// All five.
pub const SHAPES: [Shape; 5] =
    [Shape::Unary, Shape::ClientStreaming, Shape::ServerStreaming, Shape::Duplex, Shape::OneWay];

/// A note with this text.
pub fn note(text: &str) -> Note {
    Note { text: text.to_owned(), ..Note::default() }
}

/// Sends `note` once on the method of this shape, and returns every reply.
pub async fn call(channel: Channel, shape: Shape, note: Note) -> Result<Vec<Note>, Status> {
    let mut client = EchoClient::new(channel);
    let once = tokio_stream::once(note.clone());
    match shape {
        Shape::Unary => Ok(vec![client.get(note).await?.into_inner()]),
        Shape::ClientStreaming => Ok(vec![client.upload(once).await?.into_inner()]),
        Shape::ServerStreaming => client.download(note).await?.into_inner().try_collect().await,
        Shape::Duplex => client.chat(once).await?.into_inner().try_collect().await,
        Shape::OneWay => client.tell(note).await.map(|_| Vec::new()),
    }
}

/// Opens a duplex stream and checks that it echoes. Dropping the sender ends it.
pub async fn open_chat(channel: &Channel) -> (mpsc::UnboundedSender<Note>, Streaming<Note>) {
    let (sender, notes) = mpsc::unbounded_channel();
    let chat = EchoClient::new(channel.clone()).chat(UnboundedReceiverStream::new(notes)).await;
    let mut replies = chat.unwrap().into_inner();
    sender.send(note("hello")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("hello")));
    (sender, replies)
}
