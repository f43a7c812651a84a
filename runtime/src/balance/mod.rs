//! Endpoints, picking, the breaker, health and redial times. It does no I/O and reads no clock.
