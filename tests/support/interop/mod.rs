//! What the `interop-client` and `interop-server` binaries share.

pub mod compression;

use std::collections::HashMap;
use std::{env, fs};

use retune::{Call, Interceptor, Next, Outcome};

/// The stubs of `grpc.testing`.
#[allow(missing_docs)]
pub mod proto {
    tonic::include_proto!("grpc.testing");

    /// The encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/interop.bin"));
}

/// The request metadata that a server returns in its headers.
pub const ECHO_INITIAL: &str = "x-grpc-test-echo-initial";
/// The request metadata that a server returns in its trailers.
pub const ECHO_TRAILING: &str = "x-grpc-test-echo-trailing-bin";

/// Why a binary gave up.
pub type Failure = Box<dyn std::error::Error>;

/// A payload of this many zeros.
pub fn zeros(size: i32) -> Option<proto::Payload> {
    Some(proto::Payload { body: vec![0; size.max(0) as usize] })
}

/// A `BoolValue` field.
pub fn flag(value: bool) -> Option<proto::BoolValue> {
    Some(proto::BoolValue { value })
}

/// Arguments of the form `--name=value`. A bare `--name` is `true`.
#[derive(Debug)]
pub struct Flags(HashMap<String, String>);

impl Flags {
    /// Reads this process's arguments, and refuses any that is not `known`.
    pub fn parse(known: &[&str]) -> Result<Self, Failure> {
        let flags = env::args().skip(1).map(|argument| {
            let (name, value) = argument.split_once('=').unwrap_or((&argument, "true"));
            match name.strip_prefix("--").filter(|name| known.contains(name)) {
                Some(name) => Ok((name.to_owned(), value.to_owned())),
                None => Err(format!("{name} is not one of --{}", known.join(", --"))),
            }
        });
        Ok(Self(flags.collect::<Result<_, _>>()?))
    }

    /// A flag that may be absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// A flag that must be given.
    pub fn require(&self, name: &str) -> Result<&str, Failure> {
        Ok(self.get(name).ok_or(format!("--{name} is missing"))?)
    }

    /// A flag that is `true` or `false`, and by default the latter.
    pub fn is_on(&self, name: &str) -> Result<bool, Failure> {
        let value = self.get(name).map_or(Ok(false), str::parse);
        Ok(value.map_err(|error| format!("--{name}: {error}"))?)
    }

    /// The contents of the file that a flag names.
    pub fn file(&self, name: &str) -> Result<Vec<u8>, Failure> {
        Ok(fs::read(self.require(name)?).map_err(|error| format!("--{name}: {error}"))?)
    }
}

/// The full policy's interceptor. It prints each call's path, and observes all its messages.
#[derive(Debug)]
pub struct Narrate;

impl Interceptor for Narrate {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        println!("intercepted {}", call.method().path());
        call.on_request_message(|message| println!("request of {}", message.bytes().len()));
        call.on_response_message(|message| println!("response of {}", message.bytes().len()));
        next.run(call).await
    }
}
