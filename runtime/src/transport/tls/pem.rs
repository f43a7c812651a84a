//! Reads PEM, with errors that say which part is at fault.

use std::fmt::Display;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Error;

pub(super) fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let text = unmarked(pem);
    // rustls would pass over the start of a block's first line, and so lose the rest of a bundle.
    if text.lines().next_back().is_some_and(|it| !it.is_empty() && "-----BEGIN ".starts_with(it)) {
        return Err(invalid(what)("it ends in the middle of a PEM block"));
    }
    let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(unreadable(what))?;
    if found.is_empty() {
        return Err(invalid(what)("no PEM certificate found"));
    }
    Ok(found)
}

pub(super) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(unmarked(pem).as_bytes()).map_err(unreadable("the private key"))
}

/// rustls would skip a block whose first line has a byte-order mark, as any of a bundle's may.
fn unmarked(pem: &[u8]) -> String {
    String::from_utf8_lossy(pem).replace('\u{feff}', "")
}

/// rustls's own text for these two lists a line's bytes, which may be those of a key.
fn unreadable(what: &str) -> impl FnOnce(rustls::pki_types::pem::Error) -> Error {
    use rustls::pki_types::pem::Error::{IllegalSectionStart, MissingSectionEnd};
    move |cause| match cause {
        MissingSectionEnd { .. } => invalid(what)("it ends in the middle of a PEM block"),
        IllegalSectionStart { .. } => invalid(what)("a PEM block's first line is malformed"),
        other => invalid(what)(other),
    }
}

pub(super) fn invalid<E: Display>(what: impl Display) -> impl FnOnce(E) -> Error {
    move |cause| Error::Tls(format!("{what}: {cause}"))
}
