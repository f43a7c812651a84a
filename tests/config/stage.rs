//! What the tests of sources share.

use std::fs;
use std::path::{Path, PathBuf};

use futures_util::FutureExt;
use retune::config::{Attached, Error, FileSource, Registry, Revision, Status};
use retune::{AnyPolicy, Control};
use retune_tests::{Journal, Rig, millis, secs};
use tempfile::TempDir;

/// A document with this chain, given as names separated by spaces.
pub fn listing(names: &str) -> String {
    format!("version = 1\ninterceptors = {:?}\n", names.split_whitespace().collect::<Vec<_>>())
}

/// Registers `A` to `D`, which write in `journal`.
pub fn steps(journal: &Journal) -> Registry {
    ["A", "B", "C", "D"].into_iter().fold(Registry::new(), |registry, name| {
        let journal = journal.clone();
        registry.interceptor(name, move |()| Ok(journal.step(name)))
    })
}

/// The client's chain, as names separated by spaces.
pub fn chain(rig: &Rig) -> String {
    rig.channel.control().current().policy.interceptors.names().collect::<Vec<_>>().join(" ")
}

/// Waits until the source's status meets `condition`.
pub async fn when(source: &Attached, condition: impl FnMut(&Status) -> bool) -> Status {
    let mut statuses = source.subscribe();
    let met = tokio::time::timeout(secs(60), statuses.wait_for(condition)).await;
    met.unwrap_or_else(|_| panic!("the status stayed: {}", source.status())).unwrap().clone()
}

/// Runs `change`, and waits for the generation that it causes.
pub async fn applied(source: &Attached, change: impl FnOnce()) -> Status {
    let before = source.status().generation;
    change();
    when(source, |status| status.generation > before).await
}

/// Runs `change`, and waits for the rejection that it causes.
pub async fn rejected(source: &Attached, change: impl FnOnce()) -> (Option<Revision>, Error) {
    let before = source.status();
    change();
    let after = when(source, |status| status.last_rejection != before.last_rejection).await;
    assert!(after.stale && !after.is_current());
    assert_eq!((after.revision, after.generation), (before.revision, before.generation));
    after.last_rejection.map(|rejection| (rejection.revision, rejection.error)).unwrap()
}

/// A source that relies on the system's reports alone.
pub fn watching(path: &Path) -> FileSource {
    FileSource::new(path).settle(millis(20)).poll_interval(secs(3600))
}

/// A document in a directory of its own.
pub struct PolicyFile {
    pub path: PathBuf,
    pub directory: TempDir,
}

impl PolicyFile {
    pub fn new(document: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let file = Self { path: directory.path().join("policy.toml"), directory };
        file.save(document);
        file
    }

    /// Replaces it in one step, so that the source never sees a part.
    pub fn save(&self, document: &str) {
        let draft = self.path.with_extension("tmp");
        fs::write(&draft, document).unwrap();
        fs::rename(draft, &self.path).unwrap();
    }

    /// `boxed` compiles only for a future that can be spawned.
    pub async fn attach<P: AnyPolicy>(
        &self,
        control: &Control<P>,
        registry: &Registry,
    ) -> Attached {
        watching(&self.path).attach(control, registry).boxed().await.unwrap()
    }
}

/// A rig whose client follows a file that lists these of [`steps`].
pub async fn following(names: &str) -> (Rig, PolicyFile, Attached) {
    let (rig, file) = (Rig::new(), PolicyFile::new(&listing(names)));
    let source = file.attach(&rig.channel.control(), &steps(&rig.journal)).await;
    (rig, file, source)
}
