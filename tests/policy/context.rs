//! What an interceptor puts around `next.run` reaches everything inside it.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use retune::{Chain, Shape, from_fn, from_tonic};
use retune_tests::{EchoClient, Logs, Rig, SHAPES, Side, call, idle, note, on_both_sides, secs};
use tokio::time::Instant;
use tonic::{Code, Request, Status};
use tower::ServiceExt;
use tracing::Instrument;

on_both_sides!(
    inner_interceptors_see_a_task_local_and_a_span_across_awaits,
    they_still_see_it_as_they_unwind_from_a_cancellation,
    an_interceptor_can_shorten_the_deadline_and_never_lengthen_it,
    a_tonic_interceptor_edits_and_rejects,
);

tokio::task_local! {
    static TENANT: u32;
}

fn with_tenant() -> Chain {
    Chain::new().with(from_fn("tenant", |call, next| {
        Box::pin(TENANT.scope(7, next.run(call)).instrument(tracing::info_span!("checkout")))
    }))
}

fn surroundings() -> String {
    let span = tracing::Span::current().metadata().map(|span| span.name());
    format!("{}@{}", TENANT.try_get().unwrap_or(0), span.unwrap_or("none"))
}

fn witness(rig: &Rig) -> impl retune::Interceptor + use<> {
    let journal = rig.journal.clone();
    from_fn("witness", move |call, next| {
        let journal = journal.clone();
        Box::pin(async move {
            journal.write(surroundings());
            idle().await;
            journal.write(surroundings());
            next.run(call).inspect(|_| journal.write(surroundings())).await
        })
    })
}

async fn inner_interceptors_see_a_task_local_and_a_span_across_awaits(side: Side) {
    let (rig, _logs) = (Rig::new(), Logs::capture());
    rig.set_interceptors(side, with_tenant().with(witness(&rig))).unwrap();
    for shape in SHAPES {
        call(rig.channel.clone(), shape, note("hello")).await.unwrap();
        idle().await;
        rig.journal.expect("7@checkout 7@checkout 7@checkout").await;
    }
}

async fn they_still_see_it_as_they_unwind_from_a_cancellation(side: Side) {
    let (rig, _logs) = (Rig::new(), Logs::capture());
    rig.set_interceptors(side, with_tenant().with(witness(&rig))).unwrap();
    rig.hold(Shape::Unary).await.abort();
    rig.journal.expect("7@checkout 7@checkout 7@checkout").await;
}

#[tokio::test(start_paused = true)]
async fn a_handler_sees_it_after_an_await() {
    let _logs = Logs::capture();
    let after_a_wait = tower::layer::layer_fn(|route: retune::Route| {
        tower::service_fn(move |request| {
            let route = route.clone();
            idle().then(|()| route.oneshot(request))
        })
    });
    let rig = Rig::with(|server| server.interceptors(with_tenant()).layer(after_a_wait), |it| it);
    rig.service.script(|_| Err(Status::not_found(surroundings())));
    assert_eq!(rig.get().await.unwrap_err().message(), "7@checkout");
}

async fn an_interceptor_can_shorten_the_deadline_and_never_lengthen_it(side: Side) {
    let limit = |seconds| {
        from_fn("limit", move |mut call, next| {
            call.limit_deadline(Instant::now() + secs(seconds));
            Box::pin(next.run(call))
        })
    };
    for shape in [Shape::Unary, Shape::Duplex] {
        let (rig, start) = (Rig::new(), Instant::now());
        rig.set_interceptors(side, rig.journal.chain("A").with(limit(2)).with(limit(9))).unwrap();
        let status = rig.hold(shape).await.await.unwrap().unwrap_err();
        assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, secs(2)));
        rig.journal.expect("A A:DeadlineExceeded").await;
        let sent = (side == Side::Client).then_some("2000000u");
        assert_eq!(rig.service.arrivals()[0].header("grpc-timeout"), sent);
    }
}

async fn a_tonic_interceptor_edits_and_rejects(side: Side) {
    fn legacy(mut request: Request<()>) -> Result<Request<()>, Status> {
        let tenant = request.metadata().get("x-tenant").cloned();
        request
            .metadata_mut()
            .insert("x-seen", tenant.ok_or_else(|| Status::unauthenticated("who?"))?);
        Ok(request)
    }

    let rig = Rig::new();
    rig.set_interceptors(side, Chain::new().with(from_tonic(legacy))).unwrap();
    assert_eq!(rig.get().await.unwrap_err().code(), Code::Unauthenticated);
    let mut request = Request::new(note("hello"));
    request.metadata_mut().insert("x-tenant", "acme".parse().unwrap());
    rig.client().get(request).await.unwrap();
    let [arrival] = &rig.service.arrivals()[..] else { panic!("only the second call arrives") };
    assert_eq!(arrival.header("x-seen"), Some("acme"));
}

#[test]
fn an_interceptors_default_name_is_its_types_without_the_module() {
    struct Validate<T>(T);

    impl<T: Send + Sync + 'static> retune::Interceptor for Validate<T> {
        async fn intercept(&self, call: retune::Call, next: retune::Next<'_>) -> retune::Outcome {
            next.run(call).await
        }
    }

    assert!(Chain::new().with(Validate(String::new())).names().eq(["Validate"]));
}

/// Writes down whether each result from the channel was a response, and with what status.
#[derive(Clone)]
struct Watch(retune::Channel, retune_tests::Journal);

impl tower::Service<http::Request<tonic::body::Body>> for Watch {
    type Response = <retune::Channel as tower::Service<http::Request<tonic::body::Body>>>::Response;
    type Error = Status;
    type Future = futures_util::future::BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let journal = self.1.clone();
        Box::pin(self.0.call(request).inspect(move |result| match result {
            Ok(response) => {
                journal.write(format!("response:{:?}", response.headers()["grpc-status"]))
            }
            Err(status) => journal.write(format!("error:{:?}", status.code())),
        }))
    }
}

#[tokio::test(start_paused = true)]
async fn a_servers_status_reaches_a_tower_layer_as_a_response() {
    let pass = || Chain::new().with(from_fn("pass", |call, next| Box::pin(next.run(call))));
    let edits: [&dyn Fn(&mut retune::Policy); 5] = [
        &|_| {},
        &|policy| policy.timeout = Some(secs(9)),
        &|policy| policy.interceptors = pass(),
        &|policy| policy.attempt_interceptors = pass(),
        &|policy| policy.retry = crate::always(2, 0),
    ];
    for edit in edits {
        let rig = Rig::new();
        rig.channel.control().update(edit).unwrap();
        rig.service.fail_with(Status::not_found("no such order"));
        let mut client = EchoClient::new(Watch(rig.channel.clone(), rig.journal.clone()));
        assert_eq!(client.get(note("hello")).await.unwrap_err().message(), "no such order");
        rig.stop(Side::Server, secs(1)).await;
        client.get(note("hello")).await.unwrap_err();
        assert_eq!(rig.journal.take(), r#"response:"5" error:Unavailable"#);
    }
}
