//! The transport under `Channel` and `Server`, through the public API.

mod frames;
mod network;
mod node;

mod balancing;
mod breaker;
mod cancellation;
mod corruption;
mod discovery;
mod ecosystem;
mod floods;
mod further_connections;
mod graceful_stops;
mod health;
mod http_fields;
mod hung_backend;
mod keepalive;
mod limits;
mod live_balancing;
mod outages;
mod reconnection;
mod resend;
mod rolling_restart;
mod runtimes;
mod sockets;
mod stock_tonic;
mod stop;
mod targets;
mod tls;
mod unwell;
mod waiting;
mod wire_client;
mod wire_server;
mod writes;
