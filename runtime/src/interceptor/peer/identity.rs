//! The names in a certificate.

use std::sync::Arc;

use x509_cert::Certificate;
use x509_cert::der::{self, Decode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

/// The names in a client's certificate, from [`Call::peer_identity`](crate::Call::peer_identity).
/// A clone shares them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PeerIdentity(Arc<Names>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Names {
    uris: Vec<String>,
    dns_names: Vec<String>,
    subject: String,
}

impl PeerIdentity {
    pub(super) fn from_der(certificate: &[u8]) -> der::Result<Self> {
        let certificate = Certificate::from_der(certificate)?;
        let fields = certificate.tbs_certificate();
        let (mut uris, mut dns_names) = (Vec::new(), Vec::new());
        let alternatives = fields.get_extension::<SubjectAltName>()?;
        for name in alternatives.into_iter().flat_map(|(_critical, names)| names.0) {
            match name {
                GeneralName::UniformResourceIdentifier(uri) => uris.push(uri.to_string()),
                GeneralName::DnsName(name) => dns_names.push(name.to_string()),
                _ => {}
            }
        }
        Ok(Self(Arc::new(Names { uris, dns_names, subject: fields.subject().to_string() })))
    }

    /// The URIs among the subject alternative names, such as a SPIFFE ID.
    pub fn uris(&self) -> &[String] {
        &self.0.uris
    }

    /// The DNS names among the subject alternative names.
    pub fn dns_names(&self) -> &[String] {
        &self.0.dns_names
    }

    /// The subject as RFC 4514 writes it, such as `CN=web,O=Shop`. It may be empty.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// The URIs, then the DNS names, then the subject.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.uris().iter().chain(self.dns_names()).map(String::as_str).chain([self.subject()])
    }

    /// The first of [`names`](Self::names), for a log or a key.
    pub fn name(&self) -> &str {
        self.names().next().unwrap_or_default()
    }
}
