//! A user's own protocol over core's cell. `base` is `retune_core`, or a checker's build of it.

use super::base::cell::{Cell, Refused};
use super::base::lanes::Lanes;

pub struct Counter(Cell<u32>);

impl Counter {
    pub fn new() -> Self {
        Self(Cell::new(Lanes::at_least(1), Some(0)))
    }

    pub fn get(&self) -> u32 {
        self.0.capture().get().copied().unwrap_or_default()
    }

    /// The planted fault: another thread can publish between the capture and the publish.
    pub fn increment_carelessly(&self) {
        self.0.publish(Some(self.get() + 1)).unwrap();
    }

    pub fn increment(&self) {
        loop {
            let count = self.0.capture();
            match self.0.publish_if(count.number(), count.get().map(|count| count + 1)) {
                Err(Refused::Superseded) => {}
                result => return result.map(drop).unwrap(),
            }
        }
    }
}
