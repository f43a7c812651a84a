//! Each call is routed by its own generation, whatever updates and endpoints do meanwhile.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::endpoints::{NOT_SERVING, SERVING, health, two_endpoints, watching};
use crate::client::Client;
use crate::explore::{finished, meanwhile, race, sample, settle};
use crate::peer::{ok, response, stream_limit};
use crate::policy::{Balancer, Policy};
use crate::rt::{self, oneshot};
use crate::transport::client::Target;

fn draining(address: &str) -> Policy {
    let mut policy = Policy::default();
    policy.endpoint(address).weight = Some(0.0);
    policy
}

fn with_picker() -> Policy {
    Policy { picker: Some(Arc::new(Balancer::PickFirst)), ..Policy::default() }
}

/// No policy that is followed has the older call's weights, so that call publishes their table.
/// Meanwhile the channel task publishes a new endpoint, which must not be lost.
pub fn an_older_calls_table_and_a_new_endpoint_are_both_published() {
    sample(600, ["OK"], || {
        let (add, added) = oneshot::channel();
        let sets = stream::iter([Ok(vec!["a:1", "b:1"])]).chain(stream::once(added));
        let client = Client::new(Target::stream("sets", sets), stream_limit(9), |_| {});
        client.answer_on_new_connections();
        let (client, _) = client.connect();
        meanwhile(move || add.send(vec!["new:1", "a:1", "b:1"]).unwrap());
        let older = client.call_under(&draining("a:1"), "/older");
        race();
        let (ending, _) = finished(older);
        assert_eq!(finished(client.start("/later")).0, "OK");
        assert_eq!(client.peers("a")[0].paths(), "", "a call went to a drained endpoint");
        assert!(client.peers("new")[0].paths().ends_with("/later"), "a publish was lost");
        client.finish();
        ending
    });
}

/// The older call waits for `b`, which is full, and the later one may use only `a`.
pub fn a_call_that_waits_for_its_own_endpoints_holds_up_no_other_generation() {
    sample(300, ["OK"], || {
        let (client, [a, b]) = two_endpoints(1);
        let calls = ["/open", "/older"].map(|path| client.call_under(&draining("a:1"), path));
        settle();
        a.answer_requests();
        let later = client.call_under(&draining("b:1"), "/later");
        race();
        let (ending, _) = finished(later);
        b.answer_requests();
        b.send([ok(1)]);
        settle();
        assert!(calls.into_iter().all(|call| finished(call).0 == "OK"));
        assert_eq!(a.paths(), "/later");
        client.finish();
        ending
    });
}

/// Each waiter asks its picker on its own task, after the channel task has granted it a stream.
pub fn calls_that_pick_again_keep_their_turns() {
    sample(500, ["/a/b/c/d".to_owned()], || {
        let (client, peer) = Client::connected(1);
        let calls = ["/a", "/b", "/c"].map(|path| {
            let call = client.call_under(&with_picker(), path);
            settle();
            call
        });
        peer.answer_requests();
        peer.send([ok(1)]);
        let newest = client.call_under(&with_picker(), "/d");
        race();
        assert!(calls.into_iter().chain([newest]).all(|call| finished(call).0 == "OK"));
        client.finish();
        peer.paths()
    });
}

/// `a` serves only the stable policy's service, and `b` only the candidate's. The candidate is
/// promoted while one of its calls is picking. The watches that then start never answer.
pub fn a_candidates_call_obeys_its_own_check_through_its_promotion() {
    sample(500, ["OK"], || {
        let (client, [a, b]) = two_endpoints(9);
        client.endpoints().follow(&watching(Some("old")), Some(&watching(Some("new"))));
        settle();
        a.send([response(1), health(1, SERVING), response(3), health(3, NOT_SERVING)]);
        b.send([response(1), health(1, NOT_SERVING), response(3), health(3, SERVING)]);
        settle();
        let endpoints = client.endpoints();
        meanwhile(move || endpoints.follow(&watching(Some("new")), None));
        let call = client.call_under(&watching(Some("new")), "/call");
        race();
        assert!(!a.paths().contains("/call"), "a call obeyed the other policy's check");
        let place =
            b.paths().split_once("/call").expect("the call still waits").0.matches("Watch").count();
        b.send([ok(2 * place as u32 + 1)]);
        settle();
        let (ending, _) = finished(call);
        client.finish();
        ending
    });
}

/// `a` never answers its health check, so only the timer ends the wait for it.
pub fn a_new_channel_waits_only_so_long_for_all_of_its_endpoints() {
    sample(200, ["OK"], || {
        let client = Client::new("a:1,b:1", stream_limit(9), |_| {});
        let policy = Policy { health_check: Some(String::new()), ..with_picker() };
        client.endpoints().follow(&policy, None);
        let call = client.call_under(&policy, "/call");
        settle();
        let b = client.peers("b").remove(0);
        b.send([response(1), health(1, SERVING)]);
        settle();
        assert!(!b.paths().contains("/call"), "the call did not wait for its first endpoint");
        b.answer_requests();
        meanwhile(|| rt::advance_to(Duration::from_millis(250)));
        race();
        let (ending, _) = finished(call);
        client.finish();
        ending
    });
}
