//! Why a limit turns a call away.

#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    Rate,
    Concurrency,
    QueueTimeout,
    KeyRate(f64),
    KeyConcurrency(u32),
}
