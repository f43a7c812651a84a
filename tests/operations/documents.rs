//! `propagate` and `fault`, as a document makes them.

use retune::config::{Registry, check};
use retune::{Chain, Policy};
use retune_tests::{Rig, millis, note};
use tokio::time::Instant;
use tonic::{Code, Request};

use crate::tiers::two_tiers;

fn chain(name: &str, settings: &str) -> Result<Chain, String> {
    let document = format!("version = 1\nsettings.{name} = {settings}\ninterceptors = ['{name}']");
    let checked = check::<Policy>(&Registry::with_stock(), &document);
    checked.map(|it| it.policy.interceptors).map_err(|error| error.to_string())
}

#[tokio::test(start_paused = true)]
async fn propagate_takes_a_list_of_names_or_nothing() {
    let serving = chain("propagate", "{ metadata = ['x-tenant', 'x-claims-bin'] }").unwrap();
    let (top, bottom) = two_tiers(serving, chain("propagate", "{}").unwrap());
    let mut request = Request::new(note("hello"));
    request.metadata_mut().insert("x-tenant", "acme".parse().unwrap());
    top.client().get(request).await.unwrap();
    assert_eq!(bottom.service.arrivals()[0].header("x-tenant"), Some("acme"));
}

#[tokio::test(start_paused = true)]
async fn fault_takes_a_whole_share_and_a_code_in_any_case() {
    let fault = chain("fault", "{ share = 1, delay = '30ms', status = 'Not_Found' }").unwrap();
    let (rig, began) = (Rig::with(|it| it, |it| it.interceptors(fault)), Instant::now());
    assert_eq!(
        (rig.get().await.unwrap_err().code(), began.elapsed()),
        (Code::NotFound, millis(30))
    );
}

#[tokio::test(start_paused = true)]
async fn fault_reads_a_code_as_the_rest_of_a_document_does() {
    let late = Code::DeadlineExceeded;
    for (name, code) in
        [("deadline-exceeded", late), ("DeadlineExceeded", late), ("CANCELED", Code::Cancelled)]
    {
        let fault = chain("fault", &format!("{{ share = 1, status = '{name}' }}")).unwrap();
        let rig = Rig::with(|it| it, |it| it.interceptors(fault));
        assert_eq!(rig.get().await.unwrap_err().code(), code);
    }
}

#[test]
fn bad_settings_are_rejected_with_their_place() {
    for (name, settings, reason) in [
        ("propagate", "{ metadata = ['grpc-timeout'] }", "neither gRPC nor HTTP/2 reserves"),
        ("propagate", "{ metdata = [] }", "`metadata`"),
        ("fault", "{ delay = '1s' }", "`share`"),
        ("fault", "{ share = 20, delay = '1s' }", "from 0 to 1"),
        ("fault", "{ share = 0.5 }", "set where `delay` is not"),
        ("fault", "{ share = 0.5, status = 'busy' }", "UNAVAILABLE"),
        ("fault", "{ share = 0.5, status = 'OK' }", "UNAVAILABLE"),
    ] {
        let error = chain(name, settings).unwrap_err();
        assert!(error.starts_with("line 2") && error.contains(reason), "{error}");
    }
}
