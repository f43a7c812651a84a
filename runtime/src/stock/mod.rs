//! Ready-made interceptors. Build them in code, or with the `config` feature let a document do so
//! through `Registry::with_stock`.

mod audit;
mod authorize;
mod fault;
mod key;
mod propagate;
mod tag;

pub use self::audit::Audit;
pub use self::authorize::{AccessRule, Authorize};
pub use self::fault::Fault;
pub use self::propagate::Propagate;
pub use self::tag::Tag;
