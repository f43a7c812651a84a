//! A request or response that is cut off must never pass for a whole one.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_util::{FutureExt, StreamExt, stream};
use retune::{Chain, Channel, Server};
use retune_tests::{EchoClient, Journal, Note, intercept, note, raw};
use tonic::Code;
use tonic::body::Body;

use crate::unwinding::expiring_token;

#[tokio::test(start_paused = true)]
async fn a_response_with_no_status_is_one_and_the_same_error_everywhere() {
    let [direct, channel] = [(); 2].map(|()| {
        raw::channel(|_, mut respond| async move {
            raw::begin(&mut respond).send_data(raw::framed(&note("hello")), true).unwrap();
        })
    });
    let metrics = crate::metrics::Metrics::new();
    let seen = Arc::new(Mutex::new(None));
    let slot = Arc::clone(&seen);
    let watch = intercept(move |call, next| {
        let slot = Arc::clone(&slot);
        Box::pin(
            next.run(call)
                .inspect(move |outcome| *slot.lock().unwrap() = outcome.as_ref().err().cloned()),
        )
    });
    let watched = channel.interceptors(Chain::new().with(watch)).telemetry(metrics.telemetry());

    let mut errors = Vec::new();
    for channel in [direct, watched] {
        let mut client = EchoClient::new(channel.build().unwrap());
        errors.push(client.get(note("hello")).await.unwrap_err());
    }
    errors.extend(seen.lock().unwrap().take());
    let errors: Vec<_> = errors.iter().map(|status| (status.code(), status.message())).collect();
    assert_eq!(errors, [(Code::Unknown, "the response ended without a grpc-status"); 3]);
    assert_eq!(metrics.statuses("grpc.client.call.duration"), ["UNKNOWN"]);
    assert_eq!(metrics.statuses("grpc.client.attempt.duration"), ["UNKNOWN"]);
}

/// Reads an upload in a task of its own, as handlers do, and reports how it ended.
#[derive(Clone)]
pub struct DetachedReader(pub Journal);

impl tower::Service<http::Request<Body>> for DetachedReader {
    type Response = http::Response<Body>;
    type Error = std::convert::Infallible;
    type Future = std::future::Pending<Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Ok(()).into()
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let decoder = tonic_prost::ProstDecoder::<Note>::new(Default::default());
        let mut notes = tonic::Streaming::new_request(decoder, request.into_body(), None, None);
        let journal = self.0.clone();
        tokio::spawn(async move {
            loop {
                match notes.message().await {
                    Ok(Some(note)) => journal.write(note.text),
                    Ok(None) => return journal.write("complete"),
                    Err(status) => return journal.write(format!("{:?}", status.code())),
                }
            }
        });
        pending()
    }
}

impl tonic::server::NamedService for DetachedReader {
    const NAME: &str = "echo.Echo";
}

/// Starts an upload that sends one note and never ends.
pub fn half_an_upload(channel: Channel) -> tokio::task::JoinHandle<Code> {
    let notes = stream::iter([note("half")]).chain(stream::pending());
    tokio::spawn(async move { EchoClient::new(channel).upload(notes).await.unwrap_err().code() })
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_is_cut_off_never_looks_complete() {
    let expiring = Chain::new().with(expiring_token());
    for (chain, cancel) in [(Chain::new(), true), (expiring.clone(), true), (expiring, false)] {
        let (journal, (target, listener)) = (Journal::default(), retune::memory::pair());
        let server = Server::builder().interceptors(chain);
        let _server = server.add_service(DetachedReader(journal.clone())).serve(listener).unwrap();
        let upload = half_an_upload(Channel::builder(target).build().unwrap());
        journal.expect("half").await;
        if cancel {
            upload.abort();
        } else {
            assert_eq!(upload.await.unwrap(), Code::Unauthenticated);
        }
        journal.expect("Aborted").await;
    }
}
