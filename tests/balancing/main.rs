//! How a channel finds, dials and chooses its endpoints.

mod balancers;
mod breaker;
mod discovery;
mod further_connections;
mod health;
mod hung_backend;
mod live_balancing;
mod outages;
mod reconnection;
mod rolling_restart;
mod silent_connections;
mod targets;
mod unwell;
mod waiting;
