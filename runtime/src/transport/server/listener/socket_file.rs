//! A Unix listener's file, which would keep the next server out if it were left behind.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use tokio::net::{UnixListener, UnixSocket, UnixStream};

use crate::rt::sleep;

/// Dropping this removes the file.
pub(super) struct SocketFile {
    /// Absolute, since the working directory may change.
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Takes the place of a socket on which nothing listens, and of no other file.
    pub(super) async fn bind(path: &Path, mode: Option<u32>) -> io::Result<(UnixListener, Self)> {
        let absolute = path::absolute(path)?;
        let _turn = lock_directory_of(&absolute).await;
        let listener = match listen(path, mode) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && is_abandoned(path).await => {
                fs::remove_file(path)?;
                listen(path, mode)
            }
            bound => bound,
        }?;
        Ok((listener, Self { path: absolute, inode: fs::symlink_metadata(path)?.ino() }))
    }
}

/// The mode is set before the socket listens, so that nobody connects in between.
fn listen(path: &Path, mode: Option<u32>) -> io::Result<UnixListener> {
    let Some(mode) = mode else { return UnixListener::bind(path) };
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(1024)
}

async fn is_abandoned(path: &Path) -> bool {
    let is_refusal = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(is_refusal)
}

/// Makes servers that start together take turns. Otherwise one could remove the socket that another
/// has just made.
///
/// A directory that cannot be locked within a second is no reason not to start.
async fn lock_directory_of(path: &Path) -> Option<File> {
    let directory = File::open(path.parent()?).ok()?;
    for _ in 0..200 {
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(5)).await,
            locked => return locked.ok().map(|()| directory),
        }
    }
    None
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}
