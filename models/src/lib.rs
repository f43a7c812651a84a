//! Model testing for programs that use Retune. Add it as a dev-dependency.
//!
//! - `calls` runs your interceptors and retry policies in the real engine, under every order of a
//!   few calls' replies, failures, cancellations and deadlines, an update and a stop.
//! - `loom` and `shuttle`, with the feature `loom`, are `retune-core` built on each of those
//!   checkers, for protocols of your own that use it.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "calls")]
pub mod calls;
#[cfg(feature = "loom")]
pub mod loom;
#[cfg(feature = "loom")]
pub mod outcomes;
#[cfg(feature = "loom")]
mod quarantine;
#[cfg(feature = "loom")]
pub mod shuttle;

/// Makes a doctest of each snippet in the manual.
#[cfg(all(doctest, feature = "calls", feature = "loom"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../../docs/model-testing.md")]
struct Manual;
