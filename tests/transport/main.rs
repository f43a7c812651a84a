//! How one call crosses the transport: sockets, TLS, the wire, resends and stop.

mod cancellation;
mod corruption;
mod ecosystem;
mod encodings;
mod floods;
mod graceful_stops;
mod http_fields;
mod keepalive;
mod limits;
mod resend;
mod runtimes;
mod sockets;
mod stock_tonic;
mod stop;
mod tls;
mod wire_client;
mod wire_server;
mod writes;
