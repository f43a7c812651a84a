//! One call, from its admission to its end.
//!
//! A *direct* call is its carrier's own future and body, plus a ticket. Any other has a *driver*:
//! one future that owns its interceptors, timers and ticket, and sees it through to the end of its
//! unwinding. Neither interceptors that only look at the start (`start_only`) nor retry (`retried`)
//! need one. Messages go from the carrier to the caller without passing through the driver.
//!
//! | To follow a call with a driver | Read |
//! |---|---|
//! | Which path it takes | `client`, `server` |
//! | What its caller holds and polls | `response`, `response_body`, `caller` |
//! | When a task polls in the caller's place | `polling` |
//! | The driver, and what it owns | `driver`, `driver_state` |
//! | What the last interceptor's `next` runs | `terminal` |
//! | How the response and the status reach the caller | `exchange`, `open_body` |

mod around_attempt;
mod caller;
mod checked_request;
mod client;
mod direct_body;
mod dispatcher;
mod driver;
mod driver_state;
mod exchange;
mod interrupt;
mod one_way;
mod open_body;
mod polling;
mod request;
mod response;
mod response_body;
mod retried;
mod server;
mod start_only;
mod terminal;

pub(crate) use self::dispatcher::Dispatcher;
pub(crate) use self::interrupt::Interrupt;
pub use self::request::RequestBody;
pub use self::response::ResponseFuture;
pub use self::response_body::ResponseBody;
pub(crate) use self::server::Accepted;
