//! How a handle lets go of its source.

use tokio::sync::oneshot;

/// What the handle sends to the source's task. Dropping the handle sends nothing.
#[derive(Debug)]
pub(super) enum Command {
    Stop,
    Detach,
}

/// Returns once the source must stop. It calls `on_drop` if the handle was merely dropped.
pub(super) async fn until_released(command: oneshot::Receiver<Command>, on_drop: impl FnOnce()) {
    match command.await {
        Ok(Command::Detach) => std::future::pending().await,
        Ok(Command::Stop) => {}
        Err(_) => on_drop(),
    }
}
