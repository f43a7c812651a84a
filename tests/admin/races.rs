//! Another writer comes between the check of a change and its publication.

use std::sync::Mutex;

use futures_util::stream;
use retune::config::{Attached, Registry, StreamSource};
use retune::stock::Tag;
use retune_tests::secs;
use tokio::sync::{mpsc, oneshot};
use tonic::Code;

use crate::process::{Process, set, set_for};

/// A process with a source, and an interceptor `gate` whose factory can be held.
struct Race {
    process: Process,
    source: Attached,
    documents: mpsc::UnboundedSender<String>,
    gates: std::sync::mpsc::Sender<oneshot::Sender<oneshot::Sender<()>>>,
}

fn document(channel: &str) -> String {
    format!("version = 1\nservers.'*'.interceptors = []\nchannels.channel = {{ {channel} }}")
}

impl Race {
    async fn new(channel: &str) -> Self {
        let (gates, waiting) = std::sync::mpsc::channel::<oneshot::Sender<_>>();
        let waiting = Mutex::new(waiting);
        let registry = Registry::new().interceptor("gate", move |()| {
            let gate = waiting.lock().unwrap().try_recv();
            if let Ok(arrived) = gate {
                let (open, opened) = oneshot::channel::<()>();
                _ = arrived.send(open);
                _ = opened.blocking_recv();
            }
            Ok(Tag::new())
        });
        let process = Process::with(&registry).await;
        let (documents, mut feed) = mpsc::unbounded_channel();
        documents.send(document(channel)).unwrap();
        let source = StreamSource::new(stream::poll_fn(move |cx| feed.poll_recv(cx)));
        let source = source.attach_group(&process.group).await.unwrap();
        Self { process, source, documents, gates }
    }

    /// Holds the factory's next run. The receiver hears when it has begun, and dropping what it
    /// hears lets the run end.
    fn hold(&self) -> oneshot::Receiver<oneshot::Sender<()>> {
        let (arrived, arrival) = oneshot::channel();
        self.gates.send(arrived).unwrap();
        arrival
    }

    async fn edit(&self, channel: &str) {
        let mut status = self.source.subscribe();
        let before = status.borrow().generation;
        self.documents.send(document(channel)).unwrap();
        status.wait_for(|it| it.generation > before || !it.rollouts.is_empty()).await.unwrap();
    }
}

#[tokio::test]
async fn a_source_overtakes_a_write_with_a_document_or_a_rollout() {
    for edit in
        ["interceptors = [], label = 'new'", "interceptors = [], label = 'new', rollout = {}"]
    {
        let race = Race::new("interceptors = []").await;
        let arrival = race.hold();
        let write = race.process.publish(set("channel", &["interceptors=[gate]"]));
        let (written, ()) = tokio::join!(write, async {
            let _held = arrival.await.unwrap();
            race.edit(edit).await;
        });
        assert_eq!(written.unwrap_err().code(), Code::Aborted, "{edit}");
        assert!(race.process.policy().interceptors.is_empty());
    }
}

/// Taking the change back makes `gate` again, so this returns in the middle of that.
async fn while_expiring() -> (Race, oneshot::Sender<()>) {
    let race = Race::new("interceptors = ['gate'], timeout = '1s'").await;
    let arrival = race.hold();
    race.process.publish(set_for("1ms", &["interceptors=[]"])).await.unwrap();
    let held = arrival.await.unwrap();
    (race, held)
}

#[tokio::test]
async fn a_source_says_when_the_end_of_a_temporary_change_has_ended_its_rollout() {
    let (race, held) = while_expiring().await;
    race.edit("interceptors = [], timeout = '2s', rollout = {}").await;
    drop(held);
    let mut status = race.source.subscribe();
    let status = status.wait_for(|it| it.rollouts["channel"].verdict.is_some()).await.unwrap();
    assert!(status.to_string().contains("another update ended the rollout"), "{}", *status);
    assert_eq!(race.process.policy().timeout, Some(secs(1)));
}

#[tokio::test]
async fn the_end_of_a_temporary_change_does_not_undo_a_newer_document() {
    let (race, held) = while_expiring().await;
    race.edit("interceptors = [], timeout = '2s'").await;
    drop(held);
    race.process.admin.stop().await;
    let policy = race.process.rig.channel.control().current().policy;
    assert_eq!((policy.timeout, policy.interceptors.len()), (Some(secs(2)), 0));
}

#[tokio::test]
async fn a_temporary_change_ends_although_a_write_and_code_overtake_that() {
    let (race, held) = while_expiring().await;
    race.process.set(&["label=later"]).await;
    race.process.rig.channel.control().set_timeout(Some(secs(2))).unwrap();
    drop(held);
    race.process.temporary_changes(0).await;
    let policy = race.process.policy();
    assert_eq!((policy.timeout, policy.interceptors.len()), (Some(secs(2)), 1));
    assert_eq!(policy.label.as_deref(), Some("later"));
}
