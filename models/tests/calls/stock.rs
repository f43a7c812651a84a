//! Retune's own interceptors, under every schedule.

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use retune::stock::{Audit, Fault, Propagate, Tag};
use retune::{
    AnyPolicy, Call, Chain, ClientLayer, Context, Interceptor, Next, Outcome, Retry, RetryOptions,
};
use retune_models::calls::{Attempt, CallHistory, Scenario, check};
use tokio::task::yield_now;
use tonic::body::Body;
use tonic::{Code, Request, Status};
use tower::{Layer as _, ServiceExt, service_fn};
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

use crate::calm;

const SECOND: Duration = Duration::from_secs(1);

fn exhaust<P: AnyPolicy>(scenario: impl Fn() -> Scenario<P>) {
    assert!(check(scenario).exhaustive);
}

fn twice() -> Retry {
    Retry::BuiltIn(RetryOptions { max_attempts: 2, ..Default::default() })
}

/// The `code` of each audit event.
#[derive(Clone, Default)]
struct Audited(Arc<Mutex<Vec<String>>>);

impl<S: Subscriber> Layer<S> for Audited {
    fn on_event(&self, event: &Event<'_>, _: layer::Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if (event.metadata().target(), field.name()) == ("retune::audit", "code") {
                self.0.lock().unwrap().push(format!("{value:?}"));
            }
        });
    }
}

#[test]
fn audit_logs_each_call_once_with_its_ending() {
    let audited = Audited::default();
    let _guard =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(audited.clone()));
    exhaust(|| {
        let logged = Arc::clone(&audited.0);
        logged.lock().unwrap().clear();
        Scenario::server(|policy| policy.interceptors.push(Audit::new())).finally(
            "the log has the calls' endings",
            move |history| {
                let mut logged = logged.lock().unwrap().clone();
                for status in history.calls.iter().filter_map(|call| call.status.as_ref()) {
                    let code = format!("{:?}", status.code());
                    let at = logged.iter().position(|it| *it == code).expect("a status was logged");
                    logged.remove(at);
                }
                // A deadline or stop may have ended a call just before its caller left.
                let cancelled = history.calls.iter().filter(|call| call.cancelled);
                logged.len() == cancelled.count() && !logged.contains(&"Ok".to_owned())
            },
        )
    });
}

#[test]
fn tag_gives_each_call_one_id_and_one_generations_values() {
    let tag = |region| {
        Chain::new().with(Tag::new().set("x-region", region).unwrap().request_id("x-id").unwrap())
    };
    let tags = |attempt: &Attempt| {
        ["x-id", "x-region"].map(|name| attempt.metadata.get(name).unwrap().clone())
    };
    let scenario = || {
        Scenario::client(|policy| (policy.interceptors, policy.retry) = (tag("old"), twice()))
            .always("a call's attempts have the same tags", move |history| {
                let mut pairs = history.calls.iter().flat_map(|call| call.attempts.windows(2));
                pairs.all(|pair| tags(&pair[0]) == tags(&pair[1]))
            })
            .always("calls have different IDs", move |history| {
                let firsts = history.calls.iter().filter_map(|call| call.attempts.first());
                let ids = Vec::from_iter(firsts.map(|first| tags(first)[0].clone()));
                ids.windows(2).all(|pair| pair[0] != pair[1])
            })
    };
    exhaust(|| scenario().calls(1).update(move |policy| policy.interceptors = tag("new")));
    exhaust(|| calm(scenario()).failures([Code::Unavailable]));
}

/// Stands where a handler would, and makes a call of its own after being overtaken.
struct Downstream(ClientLayer);

impl Interceptor for Downstream {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        yield_now().await;
        assert_eq!(Context::current().deadline(), call.deadline());
        let tenant = call.metadata().get("x-tenant").unwrap().as_bytes().to_vec();
        let has_deadline = call.deadline().is_some();
        let backend = service_fn(move |request: http::Request<Body>| {
            assert_eq!(request.headers()["x-tenant"].as_bytes(), tenant);
            assert_eq!(request.headers().contains_key("grpc-timeout"), has_deadline);
            async { Ok::<_, Infallible>(Status::not_found("").into_http::<Body>()) }
        });
        let request = http::Request::post("/shop.Stock/Get").body(Body::empty()).unwrap();
        self.0.layer(backend).oneshot(request).await?;
        next.run(call).await
    }
}

#[test]
fn propagate_passes_on_each_calls_own_deadline_and_metadata() {
    let propagate = || Chain::new().with(Propagate::new().metadata(["x-tenant"]).unwrap());
    let from = |tenant: u8| {
        let mut request = Request::new("");
        request.metadata_mut().insert("x-tenant", u32::from(tenant).into());
        request
    };
    exhaust(|| {
        let client = ClientLayer::builder().interceptors(propagate()).build().unwrap();
        Scenario::server(|policy| policy.interceptors = propagate().with(Downstream(client)))
            .call("/shop.Orders/Get", from(1))
            .call("/shop.Orders/Get", from(2))
            .failures([])
            .stop(None)
            .always("nothing is held outside a call", |_| Context::current().generation().is_none())
            .finally("an undisturbed call is served", |history| {
                let mut statuses = history.calls.iter().filter_map(|call| call.status.as_ref());
                statuses.all(|status| matches!(status.code(), Code::Ok | Code::DeadlineExceeded))
            })
    });
}

#[test]
fn fault_holds_each_call_for_its_delay() {
    exhaust(|| {
        Scenario::server(|policy| policy.interceptors.push(Fault::delay(1.0, SECOND).unwrap()))
            .calls(1)
            .always("no call is served early", |history| {
                history.calls.iter().all(|call| {
                    call.attempts.iter().all(|it| it.arrived >= call.started.unwrap() + SECOND)
                })
            })
    });
}

#[test]
fn a_call_that_fault_fails_goes_no_further() {
    let failing = Fault::status(1.0, Code::Aborted).unwrap().after(SECOND).unwrap();
    let injected = Arc::new(Mutex::new(0));
    exhaust(|| {
        let injected = Arc::clone(&injected);
        Scenario::client(|policy| policy.interceptors.push(failing.clone()))
            .update(|policy| policy.interceptors = Chain::new())
            .calls(1)
            .finally("a failed call had no attempt", move |history| {
                let failed = |call: &&CallHistory| {
                    call.status.as_ref().is_some_and(|status| status.code() == Code::Aborted)
                };
                *injected.lock().unwrap() += history.calls.iter().filter(failed).count();
                history.calls.iter().filter(failed).all(|call| call.attempts.is_empty())
            })
    });
    assert!(*injected.lock().unwrap() > 0);
}
