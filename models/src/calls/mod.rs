//! Runs a few calls through the real engine, under every order of the things that can happen to
//! them.
//!
//! A [`Scenario`] is a policy and what must hold of it. [`check`] makes a fresh one for each
//! schedule, and panics with the shortest schedule that fails.
//!
//! ```
//! use retune::{Retry, RetryOptions};
//! use retune_models::calls::{Scenario, check};
//!
//! let twice = RetryOptions { max_attempts: 2, ..Default::default() };
//! let report = check(|| {
//!     Scenario::client(|policy| policy.retry = Retry::BuiltIn(twice))
//!         .calls(1)
//!         .always("there are at most two attempts", |history| history.attempts().count() <= 2)
//! });
//! assert!(report.exhaustive);
//! ```
//!
//! A schedule is a sequence of steps, on one thread and a paused clock. In a step a call starts or
//! continues to its next await, the service answers an attempt, a caller cancels, time passes to
//! the next timer, an update is published, or stop begins. An await counts if it has to wait, and
//! on tokio's locks, semaphores, channels and timers even if it need not.
//!
//! A [`StreamingCall`] has more steps: either end sends a message, the caller half-closes, and the
//! caller stops or resumes reading.

mod caller;
mod executor;
mod explorer;
mod framing;
mod history;
mod layer;
mod panics;
mod report;
mod run;
mod scenario;
mod script;
mod service;
mod step;
mod updates;
mod world;

pub use self::explorer::{Explorer, check};
pub use self::history::{Attempt, CallHistory, History};
pub use self::report::{Failure, Report};
pub use self::scenario::Scenario;
pub use self::script::StreamingCall;
