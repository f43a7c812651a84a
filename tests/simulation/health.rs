//! gRPC's health service. tonic's wakes its watchers in a random order, which no seed would replay.

use std::sync::{Arc, Mutex};

use futures_util::stream::{BoxStream, StreamExt};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_unwell: bool,
    watchers: Vec<UnboundedSender<HealthCheckResponse>>,
}

impl State {
    fn answer(&self) -> HealthCheckResponse {
        let status =
            if self.is_unwell { ServingStatus::NotServing } else { ServingStatus::Serving };
        HealthCheckResponse { status: status.into() }
    }
}

impl Health {
    pub fn set_unwell(&self, is_unwell: bool) {
        let mut state = self.0.lock().unwrap();
        state.is_unwell = is_unwell;
        let answer = state.answer();
        state.watchers.retain(|watcher| watcher.send(answer).is_ok());
    }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        Ok(Response::new(self.0.lock().unwrap().answer()))
    }

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let (mut state, (watcher, answers)) = (self.0.lock().unwrap(), unbounded_channel());
        _ = watcher.send(state.answer());
        state.watchers.retain(|watcher| !watcher.is_closed());
        state.watchers.push(watcher);
        Ok(Response::new(UnboundedReceiverStream::new(answers).map(Ok).boxed()))
    }
}
