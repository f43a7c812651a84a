//! How a channel finds, dials and chooses its endpoints.

mod balancers;
mod breaker;
mod discovery;
mod further_connections;
mod hashing;
mod health;
mod hung_backend;
mod latency;
mod live_balancing;
mod outages;
mod pace;
mod pickers;
mod reconnection;
mod rolling_restart;
mod silent_connections;
mod targets;
mod unwell;
mod waiting;
mod weights;
mod zones;
