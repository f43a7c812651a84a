//! Ready-made interceptors. Build them in code, or let a document do so through
//! [`Registry::with_stock`](crate::config::Registry::with_stock).

mod audit;
mod key;
mod tag;

pub use self::audit::Audit;
pub use self::tag::Tag;
