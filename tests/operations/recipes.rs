//! Each recipe of the manual, read from its page and applied to the incident that it is for.

use std::time::Duration;
use std::{fs, io};

use futures_util::future::join_all;
use retune::config::{FileSource, Registry};
use retune::stock::Fault;
use retune::{AnyPolicy, Balancer, Chain, Channel, Control, Listener, Server, Target};
use retune_tests::network::Network;
use retune_tests::{EchoClient, EchoServer, HOLD, Rig, Service, methods, millis, note, secs};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::host::{Host, Work};

const PAGE: &str = include_str!("../../docs/recipes.md");

/// The document under this heading, with the test service in place of the shop.
fn recipe(heading: &str) -> String {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let (document, _) = section.split_once("```toml\n").unwrap().1.split_once("```").unwrap();
    document.replace("shop.Orders", "echo.Echo")
}

fn registry() -> Registry {
    Registry::with_stock().require([])
}

/// Applies a recipe from a file, in real time, which a source's threads need.
async fn apply<P: AnyPolicy>(heading: &str, control: &Control<P>) {
    apply_to(Method::Get, heading, control).await;
}

/// The same, with this method in the recipe's rules.
async fn apply_to<P: AnyPolicy>(method: Method, heading: &str, control: &Control<P>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, recipe(heading).replace("/Get", &format!("/{method:?}"))).unwrap();
    tokio::time::resume();
    let source = FileSource::new(file.path()).settle(millis(1));
    source.attach(control, &registry()).await.unwrap().stop().await;
    tokio::time::pause();
}

fn code<T>(reply: &Result<T, Status>) -> Code {
    reply.as_ref().map_or_else(Status::code, |_| Code::Ok)
}

/// `Get` is idempotent, and `Put` is not.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Get,
    Put,
}

impl Method {
    async fn call(self, channel: &Channel) -> Code {
        let mut client = EchoClient::new(channel.clone());
        match self {
            Self::Get => code(&client.get(note("hello")).await),
            Self::Put => code(&client.put(note("hello")).await),
        }
    }

    /// Makes calls one after another, and returns how many failed.
    async fn failures_in(self, calls: usize, channel: &Channel) -> usize {
        let mut failures = 0;
        for _ in 0..calls {
            failures += usize::from(self.call(channel).await != Code::Ok);
        }
        failures
    }

    fn other(self) -> Self {
        if self == Self::Get { Self::Put } else { Self::Get }
    }
}

const WORKLOADS: [(Method, Work); 4] = [
    (Method::Get, Work::Waits),
    (Method::Get, Work::Computes),
    (Method::Put, Work::Waits),
    (Method::Put, Work::Computes),
];

#[test]
fn every_recipe_has_a_test() {
    let headings = Vec::from_iter(PAGE.lines().filter_map(|line| line.strip_prefix("## ")));
    let tested = [
        "A slow method",
        "A hung backend",
        "Overload",
        "A noisy tenant",
        "A game day",
        "Undoing a change",
    ];
    assert_eq!(headings, tested);
}

#[tokio::test(start_paused = true)]
async fn a_slow_method_gets_longer_and_the_rest_do_not() {
    let slow = Chain::new().with(Fault::delay(1.0, secs(5)).unwrap());
    let rig = Rig::with(|server| server.interceptors(slow), |channel| channel.timeout(secs(1)));
    assert_eq!(code(&rig.get().await), Code::DeadlineExceeded);

    apply("A slow method", &rig.channel.control()).await;
    assert_eq!(code(&rig.get().await), Code::Ok);
    assert_eq!(code(&rig.client().put(note("hello")).await), Code::DeadlineExceeded);
}

/// A round-robin channel to two servers in memory.
fn two_backends() -> ([Server; 2], Channel) {
    let [(first, to_first), (second, to_second)] = [(); 2].map(|()| {
        let (dial, dialled) = mpsc::unbounded_channel::<io::Result<_>>();
        let server = Server::builder().add_service(EchoServer::new(Service::default()));
        (server.serve(Listener::from_stream(UnboundedReceiverStream::new(dialled))).unwrap(), dial)
    });
    let connect = move |uri: http::Uri| {
        let (near, far) = tokio::io::duplex(1 << 16);
        let server = if uri.host() == Some("first") { &to_first } else { &to_second };
        let sent = server.send(Ok(far)).map_err(|_| io::ErrorKind::ConnectionRefused.into());
        std::future::ready(sent.map(|()| near))
    };
    let channel = Channel::builder(Target::list(["first:1", "second:1"])).connector(connect);
    let channel = channel.methods(methods()).balancer(Balancer::RoundRobin).timeout(secs(2));
    ([first, second], channel.build().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_hung_backend_fails_no_call_and_soon_slows_none() {
    let ([_healthy, hung], channel) = two_backends();
    let hang = Chain::new().with(Fault::delay(1.0, secs(3600)).unwrap());
    hung.control().set_interceptors(hang).unwrap();
    let failures = async || {
        let (mut client, mut failures) = (EchoClient::new(channel.clone()), 0);
        for _ in 0..40 {
            failures += usize::from(client.get(note("hello")).await.is_err());
        }
        failures
    };
    assert!(failures().await >= 15);

    apply("A hung backend", &channel.control()).await;
    assert_eq!(failures().await, 0);
    let began = Instant::now();
    assert_eq!((failures().await, began.elapsed()), (0, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_serves_its_capacity_again() {
    // Twenty workers at 100 ms a call can serve 200 calls a second.
    static WORKERS: Semaphore = Semaphore::const_new(20);
    let work = tower::layer::layer_fn(|route: retune::Route| {
        tower::service_fn(move |request| {
            let route = route.clone();
            async move {
                let _worker = WORKERS.acquire().await;
                sleep(millis(100)).await;
                route.oneshot(request).await
            }
        })
    });
    let rig = Rig::with(|server| server.layer(work), |channel| channel.timeout(millis(500)));
    // Offers 500 calls a second, and counts those served in the fourth second.
    let served = async || {
        let call = |number: u64| {
            let rig = &rig;
            async move {
                sleep(millis(2 * number)).await;
                rig.get().await.is_ok()
            }
        };
        let calls = join_all((0..2000).map(call)).await;
        calls[1500..].iter().filter(|is_served| **is_served).count()
    };
    assert!(served().await < 50);

    apply("Overload", &rig.server.control()).await;
    assert!(served().await >= 180);
}

#[tokio::test(start_paused = true)]
async fn a_game_day_fails_a_fifth_of_one_method() {
    let rig = Rig::new();
    apply("A game day", &rig.server.control()).await;
    fastrand::seed(7);
    let (began, mut failures) = (Instant::now(), 0);
    for _ in 0..200 {
        rig.client().put(note("hello")).await.unwrap();
        failures += u64::from(code(&rig.get().await) == Code::Unavailable);
    }
    assert!((20..=60).contains(&failures), "{failures}");
    assert!(began.elapsed() >= millis(100 * failures));
}

#[tokio::test(start_paused = true)]
async fn the_last_good_document_undoes_a_change() {
    let rig = Rig::new();
    let control = rig.server.control();
    apply("A game day", &control).await;
    apply("Undoing a change", &control).await;

    let report = control.report();
    assert_eq!((report.generation, report.label.as_deref()), (3, Some("git-3f2a")));
    assert!(join_all((0..100).map(|_| rig.get())).await.iter().all(Result::is_ok));
    assert_eq!(code(&rig.client().get(note(HOLD)).await), Code::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn the_recipe_for_a_slow_method_suits_every_workload() {
    for workload @ (method, work) in WORKLOADS {
        let network = Network::default();
        let _host = Host::start(&network, "a", work, secs(2));
        let channel = network.connected(&["a"], |it| it.timeout(secs(1))).await;
        assert_eq!(method.call(&channel).await, Code::DeadlineExceeded, "{workload:?}");

        apply_to(method, "A slow method", &channel.control()).await;
        assert_eq!(method.call(&channel).await, Code::Ok, "{workload:?}");
        assert_eq!(method.other().call(&channel).await, Code::DeadlineExceeded, "{workload:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_recipe_for_a_hung_backend_suits_every_workload() {
    for balancer in [Balancer::PickFirst, Balancer::RoundRobin] {
        for workload @ (method, work) in WORKLOADS {
            let network = Network::default();
            let hosts = ["hung", "good"].map(|name| Host::start(&network, name, work, millis(10)));
            let channel = network.connected(&["hung", "good"], |it| it.balancer(balancer)).await;
            sleep(millis(10)).await;
            hosts[0].set_cost(secs(3600));

            apply("A hung backend", &channel.control()).await;
            let lost = if method == Method::Put { 3 } else { 0 };
            assert_eq!(method.failures_in(10, &channel).await, lost, "{balancer:?}, {workload:?}");
            let began = Instant::now();
            assert_eq!(method.failures_in(40, &channel).await, 0, "{balancer:?}, {workload:?}");
            assert!(began.elapsed() < millis(40 * 20), "{balancer:?}, {workload:?}");
        }
    }
}

/// Offers a server of 100 calls a second twice that for 4 s, once `prepare` has had its control.
/// Returns how many calls of the middle two seconds were served in time.
async fn served_of_200(
    (method, work): (Method, Work),
    prepare: impl AsyncFn(&retune::ServerControl),
) -> usize {
    let cost = if work == Work::Computes { millis(10) } else { millis(200) };
    let network = Network::default();
    let host = Host::start(&network, "a", work, cost);
    let channel = &network.connected(&["a"], |it| it.timeout(millis(500))).await;
    prepare(&host.control).await;
    let call = |number: u64| async move {
        sleep(millis(5 * number)).await;
        method.call(channel).await
    };
    let codes = join_all((0..1400).map(call)).await;
    codes[900..1300].iter().filter(|code| **code == Code::Ok).count()
}

#[tokio::test(start_paused = true)]
async fn the_recipe_for_overload_suits_every_workload() {
    for workload in WORKLOADS {
        let before = served_of_200(workload, async |_| {}).await;
        let after = served_of_200(workload, async |control| apply("Overload", control).await).await;
        assert!(before < 100 && after >= 180, "{workload:?}: {before}, then {after}");
    }
}

/// A busy core takes its calls in batches, from which `auto` must not learn what is usual.
#[tokio::test(start_paused = true)]
async fn auto_relieves_a_core_that_is_already_overloaded() {
    let switch_on = async |control: &retune::ServerControl| {
        let control = control.clone();
        tokio::spawn(async move {
            sleep(millis(1500)).await;
            control.set_limits(retune::Limits::AUTO).unwrap();
        });
    };
    let served = served_of_200((Method::Put, Work::Computes), switch_on).await;
    assert!(served >= 180, "{served}");
}

#[tokio::test(start_paused = true)]
async fn the_recipe_for_a_noisy_tenant_lets_a_quiet_one_through() {
    for (work, cost) in [(Work::Waits, millis(200)), (Work::Computes, millis(10))] {
        let network = Network::default();
        let host = Host::start(&network, "a", work, cost);
        let channel = &network.connected(&["a"], |it| it.timeout(millis(500))).await;
        apply("A noisy tenant", &host.control).await;
        // Three times the capacity, of which every twelfth call is the quiet tenant's.
        let call = |number: u64| async move {
            sleep(millis(10 * number / 3)).await;
            let mut request = tonic::Request::new(note("hello"));
            let tenant = if number.is_multiple_of(12) { "quiet" } else { "noisy" };
            request.metadata_mut().insert("x-tenant", tenant.parse().unwrap());
            EchoClient::new(channel.clone()).get(request).await.is_ok()
        };
        let calls = &join_all((0..2400).map(call)).await[1200..];
        let quiet = calls.iter().step_by(12).filter(|is_served| **is_served).count();
        let all = calls.iter().filter(|is_served| **is_served).count();
        assert!(quiet >= 99 && all >= 360, "{work:?}: {quiet} of 100, and {all} of 400");
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_bounds_the_calls_that_wait_for_a_core() {
    let by_length = retune::Limits { concurrency: Some(2), queue: 18, ..Default::default() };
    let by_time = retune::Limits { queue: 1000, queue_timeout: Some(millis(100)), ..by_length };
    for limits in [by_length, by_time] {
        let limit = async |control: &retune::ServerControl| _ = control.set_limits(limits).unwrap();
        let served = served_of_200((Method::Put, Work::Computes), limit).await;
        assert!(served >= 180, "{limits:?}: {served}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_recipes_for_a_game_day_and_its_undoing_suit_every_workload() {
    for workload @ (method, work) in WORKLOADS {
        let network = Network::default();
        let host = Host::start(&network, "a", work, millis(2));
        let channel = network.channel("a:1");
        apply_to(method, "A game day", &host.control).await;
        let failures = method.failures_in(200, &channel).await;
        assert!((10..=75).contains(&failures), "{workload:?}: {failures}");
        assert_eq!(method.other().failures_in(50, &channel).await, 0, "{workload:?}");

        apply("Undoing a change", &host.control).await;
        assert_eq!(method.failures_in(50, &channel).await, 0, "{workload:?}");
    }
}
