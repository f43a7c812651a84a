//! Adaptive limits, and limits with keys.
