//! What happens on one HTTP/2 connection, on both its sides, through the public API.

mod caps;
mod causes;
mod ends;
mod h2_contract;
mod keepalive;
mod metadata;
mod neighbours;
mod shedding;
mod stop;
mod unread;
mod windows;

use std::fmt::Debug;

use tonic::{Code, Status};

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T, Status>, code: Code, saying: &str) {
    let status = result.unwrap_err();
    assert!(status.code() == code && status.message().contains(saying), "{status:.500?}");
}
