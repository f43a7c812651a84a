//! The state of one call's interceptor chain.
//!
//! A *stage* is one interceptor's part in the call, or the call itself, which is the innermost
//! stage. The *driver* is the future that holds them all.
//!
//! - [`Poller`] says who polls the driver. Any thread may use it.
//! - [`Stages`] says which stages have entered, and which are halted or unwinding. Only the current
//!   poller uses it.
//!
//! Neither holds a future or a waker. The runtime's futures ask them what to do.

mod poller;
mod stages;

pub use self::poller::Poller;
pub use self::stages::{Halt, Stages};
