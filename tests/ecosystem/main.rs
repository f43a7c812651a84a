//! Retune with other people's stubs, libraries and proxies.

mod connect;
mod manual;
mod otlp;
mod proxy;
mod tonic_channel;
