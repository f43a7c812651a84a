//! Callers that arrive whatever became of the last, and handlers that wait for a pool, on paused time.
//! The benchmark mounts this file too, to put other limiters under the same load.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response};
use retune::ServerLayer;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::{Layer, Service};

pub const DEADLINE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Call {
    pub tenant: u32,
    /// How long it needs a worker for.
    pub work: Duration,
    /// When its caller gives up, if it ever does.
    pub deadline: Option<Duration>,
}

impl Call {
    pub fn new(work_millis: u64) -> Self {
        Self { tenant: 0, work: Duration::from_millis(work_millis), deadline: Some(DEADLINE) }
    }
}

/// Each call needs one of the workers, as it might a database connection.
pub struct Pool {
    workers: Arc<Semaphore>,
    slowness: AtomicU32,
}

impl Pool {
    pub fn new(workers: usize) -> Arc<Self> {
        Arc::new(Self { workers: Arc::new(Semaphore::new(workers)), slowness: AtomicU32::new(1) })
    }

    pub async fn serve(self: Arc<Self>, call: Call) {
        // A call with no work is answered from a cache.
        if !call.work.is_zero() {
            let _worker = self.workers.acquire().await;
            sleep(call.work * self.slowness.load(Ordering::Relaxed)).await;
        }
    }

    /// Makes each call take `factor` times as long, for a span of seconds from now.
    pub fn slow_down(self: &Arc<Self>, factor: u32, span: Range<u64>) {
        let pool = Arc::clone(self);
        tokio::spawn(async move {
            for (wait, factor) in [(span.start, factor), (span.end - span.start, 1)] {
                sleep(Duration::from_secs(wait)).await;
                pool.slowness.store(factor, Ordering::Relaxed);
            }
        });
    }

    /// Takes workers away as they come free, for a span of seconds from now.
    pub fn lose_workers(&self, count: u32, span: Range<u64>) {
        let (workers, now) = (Arc::clone(&self.workers), Instant::now());
        tokio::spawn(async move {
            sleep_until(now + Duration::from_secs(span.start)).await;
            let _lost = workers.acquire_many(count).await;
            sleep_until(now + Duration::from_secs(span.end)).await;
        });
    }
}

/// Takes a call through some limiter to a pool.
pub type Server = Box<dyn FnMut(Call) -> BoxFuture<'static, Code>>;

pub fn under_layer(layer: &ServerLayer, pool: &Arc<Pool>) -> Server {
    let pool = Arc::clone(pool);
    let mut service = layer.layer(tower::service_fn(move |request: Request<_>| {
        let call = *request.extensions().get::<Call>().unwrap();
        let reply = |()| Ok::<Response<Body>, Infallible>(Status::ok("").into_http());
        Arc::clone(&pool).serve(call).map(reply)
    }));
    Box::new(move |call| {
        let mut request = Request::post("/shop.Orders/Get").body(Body::empty()).unwrap();
        request.headers_mut().insert("x-tenant", HeaderValue::from(call.tenant));
        request.extensions_mut().insert(call);
        let code =
            |response: Response<_>| Code::from_bytes(response.headers()["grpc-status"].as_bytes());
        service.call(request).map(move |response| code(response.unwrap())).boxed()
    })
}

/// Some calls a second, at random times.
pub fn poisson(per_second: f64, random: &mut Rng) -> usize {
    let gaps = std::iter::repeat_with(|| -(1.0 - random.f64()).ln());
    gaps.scan(0.0, |sum, gap| Some(*sum + gap).inspect(|it| *sum = *it))
        .take_while(|sum| *sum < per_second / 1000.0)
        .count()
}

#[derive(Clone, Copy)]
pub struct Outcome {
    pub call: Call,
    /// Seconds from the start of the load.
    pub sent: f64,
    pub latency: Duration,
    pub code: Code,
}

impl Outcome {
    pub fn is_served(&self) -> bool {
        self.code == Code::Ok && self.latency <= self.call.deadline.unwrap_or(DEADLINE)
    }
}

/// Offers the calls that `arrivals` gives for each millisecond, and waits for their ends.
pub async fn offer(
    mut server: Server,
    seconds: u64,
    seed: u64,
    mut arrivals: impl FnMut(f64, &mut Rng) -> Vec<Call>,
) -> Outcomes {
    let (start, mut random) = (Instant::now(), Rng::with_seed(seed));
    let (mut calls, mut outcomes) = (JoinSet::new(), Vec::new());
    for millis in 0..seconds * 1000 {
        let (sent, now) = (millis as f64 / 1000.0, start + Duration::from_millis(millis));
        for call in arrivals(sent, &mut random) {
            if Instant::now() < now {
                sleep_until(now).await;
            }
            let reply = timeout(call.deadline.unwrap_or(Duration::MAX), server(call));
            calls.spawn(reply.map(move |code| {
                let code = code.unwrap_or(Code::DeadlineExceeded);
                Outcome { call, sent, latency: now.elapsed(), code }
            }));
        }
        outcomes.extend(std::iter::from_fn(|| calls.try_join_next()).map(Result::unwrap));
    }
    outcomes.extend(calls.join_all().await);
    Outcomes(outcomes)
}

pub struct Outcomes(pub Vec<Outcome>);

impl Outcomes {
    pub fn only(&self, keep: impl Fn(&Outcome) -> bool) -> Self {
        Self(self.0.iter().copied().filter(keep).collect())
    }

    /// The calls that were sent in a span of seconds.
    pub fn during(&self, span: Range<u64>) -> Self {
        self.only(|it| span.contains(&(it.sent as u64)))
    }

    pub fn served(&self) -> f64 {
        self.0.iter().filter(|it| it.is_served()).count() as f64
    }

    pub fn served_each_second(&self, span: Range<u64>) -> f64 {
        self.during(span.clone()).served() / (span.end - span.start) as f64
    }

    pub fn served_share(&self) -> f64 {
        self.served() / self.0.len() as f64
    }

    pub fn refused(&self) -> usize {
        self.0.iter().filter(|it| it.code == Code::ResourceExhausted).count()
    }

    pub fn p99(&self) -> f64 {
        let mut latencies: Vec<_> = self.0.iter().map(|it| it.latency).collect();
        latencies.sort();
        latencies[latencies.len() * 99 / 100].as_secs_f64()
    }
}
