//! The transport under `Channel` and `Server`, through the public API.

mod frames;
mod network;
mod node;

mod balancing;
mod breaker;
mod corruption;
mod discovery;
mod ecosystem;
mod floods;
mod keepalive;
mod limits;
mod reconnection;
mod resend;
mod rolling_restart;
mod sockets;
mod stock_tonic;
mod stop;
mod targets;
mod tls;
mod wire_client;
mod wire_server;
mod writes;
