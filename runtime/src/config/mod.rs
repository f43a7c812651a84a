//! Drives a policy from a TOML or JSON document, in a watched file, in etcd or in any stream.
//!
//! The application names its interceptors in a [`Registry`] and attaches a source to a
//! [`Control`](crate::Control). Each valid document then becomes one generation, and anything
//! else leaves the last good one in force. [`check`] tries a document without applying it.
//!
//! ```toml
//! version = 1
//! timeout = "2s"
//! retry = { mode = "built-in", max_attempts = 4 }
//! settings.audit = { metadata = ["x-tenant"] }
//! interceptors = ["audit"]
//! ```
//!
//! A [`Group`] puts several controls under one document.
//!
//! `FileSource` needs the feature `file`, and `EtcdSource` the feature `etcd`.
//! Any source can follow a gRPC service config instead, as
//! [`Policy::import_service_config`](crate::Policy::import_service_config) reads one.
//! `docs/configuration.md` and `docs/service-config.md` are the reference.

mod check;
pub(crate) mod compile;
mod disk;
pub(crate) mod document;
mod error;
pub(crate) mod group;
pub(crate) mod member;
mod parts;
mod registry;
mod service_config;
mod source;
mod status;
mod summary;
#[cfg(feature = "admin")]
pub(crate) mod write;

pub use self::check::{Checked, check, check_any, check_file};
pub use self::error::{Error, FactoryError, Place, Reason};
pub use self::group::Group;
pub use self::parts::{Part, Parts};
pub use self::registry::Registry;
pub use self::service_config::{Imported, NotApplied};
#[cfg(feature = "etcd")]
pub use self::source::EtcdSource;
#[cfg(feature = "file")]
pub use self::source::FileSource;
pub use self::source::{Attached, StreamSource};
#[cfg(all(feature = "file", feature = "tls"))]
pub use self::source::{CertificateSource, CertificateStatus, Certificates};
pub use self::status::{Outage, Rejection, Revision, RolloutStatus, Status};

/// The size of the largest document: 1 MiB.
pub const MAX_DOCUMENT_BYTES: usize = 1 << 20;

#[cfg(all(doctest, feature = "file", feature = "etcd"))]
#[doc = include_str!("../../../docs/configuration.md")]
#[doc = include_str!("../../../docs/service-config.md")]
struct Reference;
