//! Faults in picking and routing. Each replaces one expression of the shipped source.

use crate::switches::Switched;

pub const FAULTS: &[Switched] = &[];
