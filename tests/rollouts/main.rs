//! Guarded rollouts.
