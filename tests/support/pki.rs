//! Certificates made on the spot.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    SanType,
};
use retune::tls::{ClientTls, Identity};
use rustls::crypto::CryptoProvider;

/// ring's cryptography.
#[allow(deprecated, reason = "tests need no post-quantum key exchange")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A certificate authority that nobody else trusts.
#[derive(Debug)]
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Leaf {
    pub der: Vec<u8>,
    pub pem: String,
    pub key: String,
}

impl Default for Authority {
    fn default() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }
}

impl Authority {
    /// Its own certificate.
    pub fn pem(&self) -> Vec<u8> {
        self.0.pem().into()
    }

    /// Certifies a new key for a host name or an IP address.
    pub fn issue(&self, name: &str) -> Leaf {
        self.issue_for(name, Duration::from_secs(24 * 3600))
    }

    /// The same, with a certificate that expires this soon by the wall clock.
    pub fn issue_for(&self, name: &str, lifetime: Duration) -> Leaf {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = (SystemTime::now() + lifetime).into();
        self.sign(&params)
    }

    /// Certifies a new key for these URIs and DNS names, with the subject `CN=name,O=Shop`.
    pub fn issue_named(&self, name: &str, alternatives: &[&str]) -> Leaf {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Shop");
        params.distinguished_name.push(DnType::CommonName, name);
        for alternative in alternatives {
            let kind = if alternative.contains("://") { SanType::URI } else { SanType::DnsName };
            params.subject_alt_names.push(kind((*alternative).try_into().unwrap()));
        }
        self.sign(&params)
    }

    /// Certifies a new key with exactly these fields.
    pub fn sign(&self, params: &CertificateParams) -> Leaf {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        Leaf { der: certificate.der().to_vec(), pem: certificate.pem(), key: key.serialize_pem() }
    }

    /// Settings for a client that trusts it.
    pub fn trusted(&self) -> ClientTls {
        ClientTls::new(provider(), &self.pem()).unwrap()
    }
}

impl Leaf {
    /// The pair as Retune takes it.
    pub fn identity(&self) -> Identity {
        Identity::from_pem(provider(), self.pem.as_bytes(), self.key.as_bytes()).unwrap()
    }
}
