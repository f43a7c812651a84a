//! A directory of certificate files, and the two ways in which they are replaced.

use std::fs;
use std::path::PathBuf;

use retune::config::{CertificateSource, Certificates};
use retune_tests::pki::{Leaf, provider};
use retune_tests::{millis, secs};
use tempfile::TempDir;

const NAMES: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// Each file is renamed into place in turn.
    Rename,
    /// The kubelet's steps: a new directory, a new link renamed over `..data`, then the cleanup.
    #[cfg(unix)]
    DataSwap,
}

pub struct Mount {
    directory: TempDir,
    way: Way,
}

impl Mount {
    pub fn new(way: Way, leaf: &Leaf, authorities: &[u8]) -> Self {
        let mount = Self { directory: TempDir::new().unwrap(), way };
        mount.save(leaf, authorities);
        mount
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// It never polls, so only the watcher can bring a change.
    pub fn source(&self) -> CertificateSource {
        let [chain, key, authorities] = NAMES.map(|name| self.at(name));
        let source = CertificateSource::new().identity(chain, key).authorities(authorities);
        source.settle(millis(20)).poll_interval(secs(3600))
    }

    pub async fn follow(&self) -> Certificates {
        self.source().follow(provider()).await.unwrap()
    }

    pub fn rename_in(&self, name: &str, bytes: &[u8]) {
        fs::write(self.at("new"), bytes).unwrap();
        fs::rename(self.at("new"), self.at(name)).unwrap();
    }

    pub fn save(&self, leaf: &Leaf, authorities: &[u8]) {
        let files = NAMES.into_iter().zip([leaf.pem.as_bytes(), leaf.key.as_bytes(), authorities]);
        match self.way {
            Way::Rename => files.for_each(|(name, bytes)| self.rename_in(name, bytes)),
            #[cfg(unix)]
            Way::DataSwap => {
                use std::os::unix::fs::symlink;
                let former = self.at("..data").canonicalize();
                let version = TempDir::with_prefix_in("..", self.directory.path()).unwrap().keep();
                files.for_each(|(name, bytes)| fs::write(version.join(name), bytes).unwrap());
                symlink(version.file_name().unwrap(), self.at("..data_tmp")).unwrap();
                fs::rename(self.at("..data_tmp"), self.at("..data")).unwrap();
                let link = |name| symlink(format!("..data/{name}"), self.at(name)).unwrap();
                match former {
                    Ok(former) => fs::remove_dir_all(former).unwrap(),
                    Err(_) => NAMES.into_iter().for_each(link),
                }
            }
        }
    }
}

/// Makes a change, and waits until it is in use.
pub async fn loaded(certificates: &Certificates, change: impl FnOnce()) {
    let (mut status, before) = (certificates.subscribe(), certificates.status().loads);
    change();
    let loaded = status.wait_for(|status| status.loads > before);
    tokio::time::timeout(secs(30), loaded).await.unwrap().unwrap();
}

/// Makes a change, and returns why it was rejected.
pub async fn rejected(certificates: &Certificates, change: impl FnOnce()) -> String {
    let mut status = certificates.subscribe();
    status.mark_unchanged();
    change();
    tokio::time::timeout(secs(30), status.changed()).await.unwrap().unwrap();
    certificates.status().rejection.expect("the change was accepted")
}
