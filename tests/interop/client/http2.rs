//! The client's side of the negative HTTP/2 cases. Each needs a server that plays the same case.

use futures_util::future::try_join_all;
use retune::Channel;
use tonic::Code;

use crate::standard::{large_request, large_unary};
use crate::{Client, Passed};

/// gRPC's description allows a second's pause between the calls. None is needed.
pub async fn goaway(channel: &Channel) -> Passed {
    let client = &mut Client::new(channel.clone());
    large_unary(client).await?;
    large_unary(client).await
}

pub async fn reset(channel: &Channel) -> Passed {
    let status = Client::new(channel.clone()).unary_call(large_request()).await.err();
    assert_eq!(status.as_ref().map(|status| status.code()), Some(Code::Internal), "{status:?}");
    Ok(())
}

pub async fn max_streams(channel: &Channel) -> Passed {
    let call = || async { large_unary(&mut Client::new(channel.clone())).await };
    call().await?;
    try_join_all((0..10).map(|_| call())).await.map(drop)
}
