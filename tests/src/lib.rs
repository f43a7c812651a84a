//! What the integration tests share: a scripted service, a client and server joined together,
//! interceptors that keep a journal, and ways to wait that do not sleep.

mod calls;
pub mod interop;
mod journal;
mod logs;
pub mod pki;
pub mod raw;
mod rig;
mod service;
mod waiting;

pub use retune_protos::echo::Note;
pub use retune_protos::echo::echo_client::EchoClient;
pub use retune_protos::echo::echo_server::EchoServer;

pub use self::calls::{SHAPES, call, note, open_chat};
pub use self::journal::{Intercept, Journal, Step, intercept};
pub use self::logs::Logs;
pub use self::rig::{GET, Rig, Side, TELL, methods};
pub use self::service::{Arrival, HOLD, Service};
pub use self::waiting::{Checkpoint, idle, millis, secs, until};
