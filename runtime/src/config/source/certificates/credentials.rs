//! Turns the files' bytes into an identity and authorities. Each error is a line that names its
//! file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;

use crate::Error;
use crate::config::source::file::settle::Readings;
use crate::config::{self, disk};
use crate::tls::{Authorities, Identity};

#[derive(Clone, Debug, Default)]
pub(super) struct Paths {
    /// The chain and the key.
    pub(super) identity: Option<[PathBuf; 2]>,
    pub(super) authorities: Option<PathBuf>,
}

impl Paths {
    /// The identity's two come first, and the authorities' last. Readings have this order too.
    pub(super) fn all(&self) -> Vec<PathBuf> {
        self.identity.iter().flatten().chain(&self.authorities).cloned().collect()
    }

    fn contents<'a>(&self, readings: &'a Readings) -> Result<Vec<&'a [u8]>, String> {
        let files = readings.iter().zip(self.all()).map(|(reading, path)| match reading {
            Ok(bytes) => Ok(&bytes[..]),
            Err(config::Error::TooLarge) => Err(format!("{} is over 1 MiB", disk::origin(&path))),
            Err(error) => Err(error.to_string()),
        });
        files.collect()
    }
}

#[derive(Debug)]
pub(super) struct Credentials {
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) identity: Option<Identity>,
    pub(super) authorities: Option<Authorities>,
    pub(super) paths: Paths,
}

impl Credentials {
    pub(super) fn load(
        provider: Arc<CryptoProvider>,
        paths: Paths,
        readings: &Readings,
    ) -> Result<Self, String> {
        let files = paths.contents(readings)?;
        let identity = paths.identity.as_ref().map(|[chain, key]| {
            let identity = Identity::from_pem(Arc::clone(&provider), files[0], files[1]);
            identity.map_err(|error| placed(error, &[chain, key]))
        });
        let authorities =
            paths.authorities.as_ref().zip(files.last()).map(|(path, pem)| {
                Authorities::from_pem(pem).map_err(|error| placed(error, &[path]))
            });
        let (identity, authorities) = (identity.transpose()?, authorities.transpose()?);
        Ok(Self { provider, identity, authorities, paths })
    }

    /// Replaces all or nothing. This blocks, to check open connections against the authorities.
    pub(super) fn reload(&self, readings: &Readings) -> Result<(), String> {
        Self::load(Arc::clone(&self.provider), self.paths.clone(), readings)?;
        let files = self.paths.contents(readings)?;
        // The identity goes first, so that the connections which replace distrusted ones present it.
        if let Some(identity) = &self.identity {
            identity.replace(files[0], files[1]).map_err(|error| error.to_string())?;
        }
        if let Some((authorities, pem)) = self.authorities.as_ref().zip(files.last()) {
            authorities.replace(pem).map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}

fn placed(error: Error, paths: &[&Path]) -> String {
    let origins = Vec::from_iter(paths.iter().copied().map(disk::origin)).join(" and ");
    match error {
        Error::Tls(reason) => format!("in {origins}, {reason}"),
        other => format!("in {origins}, {other}"),
    }
}
