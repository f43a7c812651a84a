//! What interceptors and retry policies learn of where attempts went.

use std::sync::{Arc, Mutex};

use retune::stock::Audit;
use retune::{Chain, FailedAttempt, Interceptor, Retry, from_fn};
use retune_tests::{Logs, Rig, millis};

use crate::{failing, steady};

const ADDRESS: &str = "memory:80";

type Seen = Arc<Mutex<Vec<Vec<String>>>>;

fn watching(seen: &Seen) -> impl Interceptor + use<> {
    let seen = Arc::clone(seen);
    from_fn("watching", move |mut call, next| {
        let (seen, endpoints) = (Arc::clone(&seen), call.endpoints());
        Box::pin(async move {
            assert_eq!(endpoints.last(), None);
            let outcome = next.run(call).await;
            seen.lock().unwrap().push(endpoints.all());
            outcome
        })
    })
}

#[tokio::test(start_paused = true)]
async fn each_interceptor_sees_the_attempts_that_it_is_around() {
    for (around_call, around_attempt, expected) in
        [(2, 0, &[3, 3][..]), (0, 1, &[1, 1, 1]), (1, 1, &[1, 1, 1, 3])]
    {
        let (rig, seen) = (failing(steady(3)), Seen::default());
        let chain = |length| (0..length).map(|_| watching(&seen)).collect::<Chain>();
        let install = |policy: &mut retune::Policy| {
            policy.interceptors = chain(around_call);
            policy.attempt_interceptors = chain(around_attempt);
        };
        rig.channel.control().update(install).unwrap();
        rig.get().await.unwrap_err();
        let expected = Vec::from_iter(expected.iter().map(|count| vec![ADDRESS; *count]));
        assert_eq!(*seen.lock().unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_policy_sees_where_the_attempt_failed() {
    let rig = failing(Retry::custom(3, |failed: &FailedAttempt| {
        (failed.endpoint() == Some(ADDRESS)).then_some(millis(1))
    }));
    rig.get().await.unwrap_err();
    assert_eq!(rig.service.arrivals().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn audit_names_the_endpoint() {
    let logs = Logs::capture();
    let rig = Rig::with(|it| it, |it| it.interceptors(Chain::new().with(Audit::new())));
    rig.get().await.unwrap();
    assert_eq!(logs.lines_with(&format!("endpoint={ADDRESS:?}")).len(), 1);
}
