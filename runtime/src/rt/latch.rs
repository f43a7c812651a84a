//! A flag that is set once. Reading it takes no lock, unlike a `CancellationToken`.

use super::SetOnce;

#[derive(Default)]
pub(crate) struct Latch(SetOnce<()>);

impl Latch {
    pub(crate) fn set(&self) {
        _ = self.0.set(());
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.0.initialized()
    }

    #[inline]
    pub(crate) fn wait(&self) -> impl Future<Output = &()> + Send {
        self.0.wait()
    }

    /// Runs `work` until it ends or the latch is set.
    pub(crate) async fn unless_set<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.wait() => None,
            output = work => Some(output),
        }
    }
}
