//! A client that is only h2, on its default windows of 64 KiB. Like a proxy, it has one connection,
//! and it never resends a request. It leaves deadlines to the server.

use std::future::poll_fn;

use bytes::Bytes;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use retune_tests::peers::grpc_request;
use retune_tests::{millis, raw};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use crate::fleet::Fleet;
use crate::invariants::TRAVEL;
use crate::ledger::{CALL_ID, Call, Ending, Ledger, VISITOR};
use crate::script::Script;

pub struct BareClient {
    ledger: Ledger,
    requests: SendRequest<Bytes>,
}

/// What a bare client does with a call's response.
#[derive(Clone, Copy)]
pub enum Habit {
    Reads,
    /// It gives no window back, and waits for the server to reset the stream.
    NeverReads,
    /// It waits until the handler has ended, and cancels the call without having read.
    CancelsLate,
}

impl BareClient {
    /// Returns once the server's settings have arrived.
    pub async fn connect(fleet: &Fleet, server: usize) -> Self {
        Self::connect_with(fleet, server, &Builder::new()).await
    }

    pub async fn connect_with(fleet: &Fleet, server: usize, builder: &Builder) -> Self {
        let uri = format!("http://{}", fleet.address(server)).parse().unwrap();
        let socket = fleet.network.clone().dial(VISITOR, uri).await.unwrap();
        let (requests, connection) = builder.handshake(socket).await.unwrap();
        tokio::spawn(connection);
        sleep(millis(20)).await;
        Self { ledger: fleet.ledger.clone(), requests }
    }

    /// Sends a request with one message. Returns `None` if the client has heard a GOAWAY.
    pub fn start(&self, script: Script, habit: Habit) -> Option<JoinHandle<()>> {
        let (ledger, id) = (self.ledger.clone(), self.ledger.entries().calls.len());
        let request = grpc_request(&format!("/echo.Echo/{:?}", script.method))
            .header(CALL_ID, id)
            .header("grpc-timeout", format!("{}m", script.timeout.as_millis()));
        let sent = self.requests.clone().send_request(request.body(()).unwrap(), false);
        let (response, mut upload) = sent.ok()?;
        ledger.entries().calls.push(Call::new(VISITOR, script, ledger.now()));
        if !script.ends_early {
            upload.send_data(raw::framed(&script.note(id, 0)), true).unwrap();
        }
        Some(tokio::spawn(async move {
            let follow = follow(&ledger, id, habit, response, upload);
            let ending = match script.patience {
                Some(patience) => timeout(patience, follow).await.unwrap_or(Ending::Dropped),
                None => timeout(script.timeout + TRAVEL, follow).await.unwrap_or(Ending::Overdue),
            };
            ledger.entries().calls[id].ended = Some((ledger.now(), ending));
        }))
    }
}

async fn follow(
    ledger: &Ledger,
    id: usize,
    habit: Habit,
    response: ResponseFuture,
    mut upload: SendStream<Bytes>,
) -> Ending {
    let (head, body) = match response.await {
        Ok(response) => response.into_parts(),
        Err(error) => return Ending::Failed(Code::Unavailable, error.to_string()),
    };
    if let Some(status) = Status::from_header_map(&head.headers) {
        return ending(status);
    }
    match habit {
        Habit::Reads => ending(read(body).await.unwrap_or_else(|it| Status::from_error(it.into()))),
        Habit::NeverReads => {
            let reset = poll_fn(|cx| upload.poll_reset(cx)).await;
            Ending::Failed(Code::DeadlineExceeded, format!("reset with {reset:?}"))
        }
        Habit::CancelsLate => {
            while ledger.entries().calls[id].runs.iter().any(|run| run.ended.is_none()) {
                sleep(millis(5)).await;
            }
            // The server's interceptors unwind meanwhile.
            sleep(millis(15)).await;
            upload.send_reset(h2::Reason::CANCEL);
            Ending::Dropped
        }
    }
}

async fn read(mut body: RecvStream) -> Result<Status, h2::Error> {
    while let Some(data) = body.data().await {
        body.flow_control().release_capacity(data?.len())?;
    }
    let trailers = body.trailers().await?.unwrap_or_default();
    Ok(Status::from_header_map(&trailers).unwrap_or_else(|| Status::unknown("no status")))
}

fn ending(status: Status) -> Ending {
    if status.code() == Code::Ok { Ending::Succeeded } else { Err(status).into() }
}
