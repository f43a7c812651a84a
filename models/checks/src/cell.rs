//! The cell gives the same answers as a locked cell and arc-swap, and frees values when they do.

use std::sync::Arc;

use arbitrary::Arbitrary;
use arc_swap::ArcSwap;
use retune_core::cell::{Capture, Cell};
use retune_core::lanes::Lanes;

use crate::locked::{Generation, LockedCell};
use crate::script::{self, take};

/// The input of [`check`].
pub type Script = script::Script<Setup, Step>;

/// The cell to start from.
#[derive(Arbitrary, Debug)]
pub struct Setup {
    lanes: u8,
    enabled: bool,
    closes_at_step: u8,
}

/// One operation on the cell.
#[derive(Arbitrary, Debug)]
pub struct Step(Operation);

#[derive(Arbitrary, Debug)]
enum Operation {
    Capture,
    Release(u8),
    Publish { enabled: bool, based_on_held: Option<u8> },
}

/// Each subject holds one count of a value's `Arc` for as long as it keeps that value alive.
type Value = Arc<usize>;

/// One generation, as each of the three subjects gave it out.
struct Held(Capture<Value>, Generation<Value>, Arc<(u64, Option<Value>)>);

impl Held {
    fn check(&self) {
        let Self(ours, locked, swapped) = self;
        let ours = (ours.number(), ours.get());
        assert_eq!(ours, (locked.0, locked.1.as_deref()));
        assert_eq!(ours, (swapped.0, swapped.1.as_ref()));
    }
}

/// Every value made so far, in one copy per subject.
#[derive(Default)]
struct Values(Vec<[Value; 3]>);

impl Values {
    fn make(&mut self, enabled: bool) -> [Option<Value>; 3] {
        let copies = [self.0.len(); 3].map(Arc::new);
        self.0.push(copies.clone());
        copies.map(|copy| enabled.then_some(copy))
    }

    /// All three subjects have freed the same values.
    fn check(&self) {
        for copies in &self.0 {
            let counts = copies.each_ref().map(Arc::strong_count);
            assert_eq!(counts, [counts[0]; 3], "the subjects disagree on value {}", copies[0]);
        }
    }
}

/// Runs `script` on all three cells.
pub fn check(Script { setup, steps }: &Script) {
    let (mut values, mut held) = (Values::default(), Vec::<Held>::new());
    let [first, second, third] = values.make(setup.enabled);
    let ours = Cell::new(Lanes::at_least(usize::from(setup.lanes % 9)), first);
    let locked = LockedCell::new(second);
    let swapped = ArcSwap::from_pointee((1, third));

    for (index, Step(operation)) in steps.iter().enumerate() {
        if index == setup.closes_at_step.into() {
            ours.close();
            locked.close();
        }
        assert_eq!(ours.is_closed(), index >= setup.closes_at_step.into());
        match *operation {
            Operation::Capture => {
                held.push(Held(ours.capture(), locked.capture(), swapped.load_full()));
            }
            Operation::Release(choice) => take(&mut held, choice).iter().for_each(Held::check),
            Operation::Publish { enabled, based_on_held } => {
                let base = based_on_held.and_then(|choice| take(&mut held, choice));
                let expected = base.as_ref().map(|base| base.0.number());
                let [first, second, third] = values.make(enabled);
                let result = match expected {
                    Some(number) => ours.publish_if(number, first),
                    None => ours.publish(first),
                };
                assert_eq!(result, locked.publish(expected, second));
                // arc-swap cannot be closed, so it just stops being told.
                if !ours.is_closed() {
                    let base = base.map_or_else(|| swapped.load_full(), |base| base.2);
                    let found = swapped.compare_and_swap(&base, Arc::new((base.0 + 1, third)));
                    assert_eq!(result.is_ok(), Arc::ptr_eq(&found, &base));
                }
            }
        }
        values.check();
    }

    drop((ours, locked, swapped));
    values.check();
    held.into_iter().for_each(|held| held.check());
    assert!(values.0.iter().flatten().all(|copy| Arc::strong_count(copy) == 1));
}
