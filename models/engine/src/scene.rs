//! One engine over a scripted carrier, the things that can happen to it, and what must hold after.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, select};
use http::{Request, Response};
use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use tonic::body::Body;
use tonic::{Code, Status};

use crate::call::{Dispatcher, ResponseBody, ResponseFuture};
use crate::carrier::{Answer, Scripted, Step};
use crate::engine::{CarrierInfo, Control, Engine};
use crate::interceptor::{Shape, Side};
use crate::journal::Journal;
use crate::policy::{Methods, Policy};
use crate::rt::{self, FallbackRuntime, Latch, RuntimeHandle};
use crate::wire::{Buffered, Frames, Item, poll_item, status};

pub const PATH: &str = "/model.Service/Method";

/// Each generation's timeout is ten times the last one's.
pub fn timeout_of(generation: u64) -> Duration {
    Duration::from_secs(10u64.pow(generation as u32))
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub side: Side,
    pub shape: Option<Shape>,
    /// The carrier is like our own transport, and not a layer's.
    pub is_own: bool,
}

impl Setting {
    pub fn client(shape: Shape) -> Self {
        Self { side: Side::Client, shape: Some(shape), is_own: true }
    }

    pub fn server(shape: Shape) -> Self {
        Self { side: Side::Server, ..Self::client(shape) }
    }
}

pub struct Scene {
    pub setting: Setting,
    pub dispatcher: Arc<Dispatcher>,
    /// Both sides store a `Policy`, so this one control edits either.
    pub control: Control,
    pub carrier: Scripted,
    pub journal: Arc<Journal>,
    /// Makes the caller drop its call.
    pub cancel: Latch,
    /// A server's transport drops its calls at the cut.
    cut: Arc<Latch>,
    actors: RuntimeHandle,
}

pub type Opened = Result<Response<ResponseBody<Answer>>, Status>;

impl Scene {
    /// The first generation has the journal's chain, its timeout, and then `edit`.
    pub fn new(
        setting: Setting,
        scripts: &[&'static [Step]],
        edit: impl FnOnce(&mut Policy, &Arc<Journal>),
    ) -> Arc<Self> {
        let methods = match setting.shape {
            Some(shape) => Methods::new().declare(PATH, shape).unwrap().idempotent(PATH).unwrap(),
            None => Methods::new(),
        };
        let (journal, mut policy) = (Arc::new(Journal::default()), Policy::default());
        install(&mut policy, &journal, 1);
        edit(&mut policy, &journal);
        let info = CarrierInfo { is_own: setting.is_own, ..CarrierInfo::default() };
        let engine = Engine::new(setting.side, policy, methods, info).unwrap();
        let one_way_calls = (setting.side == Side::Client && setting.is_own).then_some(1);
        let (control, dispatcher) =
            (Control::new(&engine), Dispatcher::new(engine, None, one_way_calls));
        let (carrier, (cancel, cut, actors)) = (Scripted::new(scripts), Default::default());
        Arc::new(Self { setting, dispatcher, control, carrier, journal, cancel, cut, actors })
    }

    pub fn runtime(&self) -> &RuntimeHandle {
        &self.dispatcher.engine.shared.carrier.runtime
    }

    /// Does something on a task of its own.
    pub fn meanwhile<F>(self: &Arc<Self>, act: impl FnOnce(Arc<Self>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let scene = Arc::clone(self);
        self.actors.spawn(&FallbackRuntime, async move { act(scene).await });
    }

    /// The same, after a random delay. A scheduler alone would nearly always put a rival of one
    /// step near the start of a call of hundreds.
    pub fn at_some_point<F>(self: &Arc<Self>, act: impl FnOnce(Arc<Self>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        self.meanwhile(async |scene| {
            let most = 1 << thread_rng().gen_range(0..10);
            (0..thread_rng().gen_range(0..most))
                .for_each(|_| shuttle::thread::sleep(Duration::ZERO));
            act(scene).await;
        });
    }

    /// Starts a call whose request is one message.
    pub fn start(&self) -> ResponseFuture<Answer> {
        let message = Frames::one(Bytes::from_static(&[0; 5]));
        self.start_with(Body::new(Buffered::<Body>::ended(message, Ok(None))))
    }

    pub fn start_with(&self, body: Body) -> ResponseFuture<Answer> {
        self.send(Request::post(PATH).body(body).unwrap())
    }

    pub fn send(&self, request: Request<Body>) -> ResponseFuture<Answer> {
        let carrier = &mut self.carrier.clone();
        match self.setting.side {
            Side::Client => self.dispatcher.send(carrier, request),
            Side::Server => match self.dispatcher.accept(&request) {
                Some(mut accepted) => self.dispatcher.serve(&mut accepted, carrier, request),
                None => ResponseFuture::failed(crate::wire::status::stopped()),
            },
        }
    }

    /// Makes a call and reads it to its end. Returns its code and its number of messages.
    pub async fn call(&self) -> (Code, usize) {
        let call = Box::pin(self.start().then(read_to_end));
        let cut: BoxFuture<'_, ()> = match self.setting {
            Setting { side: Side::Server, is_own: true, .. } => self.cut.wait().map(drop).boxed(),
            _ => pending().boxed(),
        };
        let dropped = select(self.cancel.wait().boxed(), cut).map(|why| match why {
            Either::Left(_) => (Code::Cancelled, 0),
            Either::Right(_) => (Code::Unavailable, 0),
        });
        select(call, dropped).await.factor_first().0
    }

    pub fn pass_the_deadline(&self) {
        rt::advance_to(timeout_of(1));
    }

    /// Publishes the second generation, unless stop has begun.
    pub fn update(&self) {
        _ = self.control.update(|policy| install(policy, &self.journal, 2));
    }

    pub fn stop(&self, grace: Duration) -> impl Future<Output = ()> + Send + use<> {
        let (engine, setting) = (Arc::clone(&self.dispatcher.engine), self.setting);
        let (carrier, cut) = (self.carrier.clone(), Arc::clone(&self.cut));
        let cut = async move {
            match setting {
                Setting { is_own: false, .. } => {}
                Setting { side: Side::Client, .. } => carrier.die(),
                Setting { side: Side::Server, .. } => cut.set(),
            }
        };
        async move { engine.stop(grace, async {}, cut).await }
    }

    /// Waits for everything to end, and checks what holds of every scene. Returns how many tasks
    /// the engine spawned.
    pub fn finish(&self) -> usize {
        self.actors.join();
        // A peer's step can summon a task, and a task can start an attempt.
        let mut tasks = (self.carrier.peers.join(), self.runtime().join());
        while std::mem::replace(&mut tasks, (self.carrier.peers.join(), self.runtime().join()))
            != tasks
        {}
        self.carrier.requests.borrow_mut().clear();

        let report = self.control.report();
        assert_eq!((report.in_flight, report.retired), (0, vec![]), "calls, and generations held");
        assert!(
            report.limits.iter().all(|it| it.running == 0 && it.waiting == 0),
            "{:?}",
            report.limits
        );
        let mut keys = report.limits.iter().flat_map(|it| &it.busiest_keys);
        assert!(keys.all(|key| key.open == 0), "{:?}", report.limits);
        let replay = &self.dispatcher.engine.shared.carrier.replay;
        assert_eq!(replay.held(), 0, "bytes are still held for a retry");
        assert_eq!(self.carrier.open(), 0, "an attempt is still running");
        let policy = self.control.current().policy;
        let recorders = policy.interceptors.names().chain(policy.attempt_interceptors.names());
        let recorders = recorders.filter(|name| *name == "Recorder").count();
        assert_eq!(Arc::strong_count(&self.journal), 1 + recorders, "a generation was not freed");
        tasks.1
    }

    /// [`finish`](Self::finish) for a scene of one call.
    pub fn finish_one_call(&self) -> usize {
        let tasks = self.finish();
        self.journal.check_one_call();
        tasks
    }

    /// Starts a stream, and returns once the caller has its headers.
    pub fn open(&self) -> Opened {
        block_on(self.start())
    }
}

pub fn install(policy: &mut Policy, journal: &Arc<Journal>, generation: u64) {
    policy.interceptors = journal.chain(generation);
    if !policy.attempt_interceptors.is_empty() {
        policy.attempt_interceptors = journal.chain(generation);
    }
    policy.rule(PATH).set_timeout(Some(timeout_of(generation)));
}

pub async fn read_to_end(opened: Opened) -> (Code, usize) {
    let (head, mut body) = match opened {
        Ok(response) => response.into_parts(),
        Err(status) => return (status.code(), 0),
    };
    let mut messages = 0;
    let end = loop {
        match poll_fn(|cx| poll_item(&mut body, cx)).await {
            Item::Data(_) => messages += 1,
            Item::End(end) => break end.map(|trailers| trailers.or(Some(head.headers))),
        }
    };
    let after = poll_fn(|cx| poll_item(&mut body, cx)).await;
    assert!(matches!(after, Item::End(Ok(None))), "a call ended twice");
    (status::from_end(end).map_or_else(|status| status.code(), |_| Code::Ok), messages)
}

/// A code as an outcome, which must be ordered.
pub fn name(code: Code) -> &'static str {
    status::name(code)
}
