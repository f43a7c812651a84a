//! The gRPC methods.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::access::{Access, describe_peer};
use super::operator::Operator;
use super::proto::*;
use super::upkeep::Shared;
use super::{request, views};

type Reply<T> = Result<Response<T>, Status>;

pub(super) struct Service {
    pub(super) shared: Arc<Shared>,
    pub(super) access: Access,
}

impl Service {
    async fn read<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        answer: impl FnOnce(&Operator, Q) -> Result<A, Status> + Send + 'static,
    ) -> Reply<A> {
        self.access.may_read(request.extensions())?;
        let answer = self.shared.run(move |it| answer(&it.operator, request.into_inner()));
        answer.await?.map(Response::new)
    }
}

#[tonic::async_trait]
impl admin_server::Admin for Service {
    async fn get_status(&self, request: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        let (pid, writable) =
            (std::process::id(), self.access.may_write(request.extensions()).is_ok());
        self.read(request, move |operator, _| {
            Ok(GetStatusResponse { pid, writable, members: views::status(operator) })
        })
        .await
    }

    async fn get_statistics(
        &self,
        request: Request<GetStatisticsRequest>,
    ) -> Reply<GetStatisticsResponse> {
        self.access.may_read(request.extensions())?;
        let Shared { operator, statistics, .. } = &*self.shared;
        let rows = views::statistics(&operator.members, statistics, request.get_ref())?;
        Ok(Response::new(GetStatisticsResponse { rows }))
    }

    async fn get_document(
        &self,
        request: Request<GetDocumentRequest>,
    ) -> Reply<GetDocumentResponse> {
        self.read(request, |operator, request| {
            Ok(GetDocumentResponse { document: views::document(operator, &request)? })
        })
        .await
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Reply<GetHistoryResponse> {
        self.read(request, |operator, request| {
            Ok(GetHistoryResponse { entries: views::history(operator, &request.member)? })
        })
        .await
    }

    async fn check(&self, request: Request<ChangeRequest>) -> Reply<ChangeResponse> {
        let is_writer = self.access.may_write(request.extensions()).is_ok();
        self.read(request, move |operator, request| operator.check(&request, is_writer)).await
    }

    async fn publish(&self, request: Request<ChangeRequest>) -> Reply<ChangeResponse> {
        let (peer, allowed) =
            (describe_peer(request.extensions()), self.access.may_write(request.extensions()));
        let request = request.into_inner();
        // All of a write is in the closure, which runs to its end even if the caller leaves.
        let written = self.shared.run(move |shared| {
            let origin = request::describe(&request, &peer);
            let published = allowed.and_then(|()| shared.operator.publish(&request, &origin));
            log(&origin, &published);
            shared.has_written.notify_one();
            published
        });
        written.await?.map(Response::new)
    }
}

fn log(origin: &str, published: &Result<ChangeResponse, Status>) {
    match published {
        Err(refusal) => tracing::warn!(origin, error = refusal.message(), "refused a write"),
        Ok(response) => {
            for MemberChange { name, published, differences, .. } in &response.members {
                let keys = Vec::from_iter(differences.iter().map(|difference| &difference.key));
                tracing::info!(
                    origin,
                    member = name,
                    generation = published,
                    ?keys,
                    "took a write"
                );
            }
        }
    }
}
