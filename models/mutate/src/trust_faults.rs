//! Faults in the rotation of trust. Each replaces one expression of the shipped source.

use crate::switches::Switched;

pub const FAULTS: &[Switched] = &[];
