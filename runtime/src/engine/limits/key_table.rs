//! A bounded table of the keys that a scope has seen.
//!
//! It forgets as a 2Q cache does: keys that came once make way for each other, so no flood of them
//! displaces a key that has come again.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

/// The most keys that callers can make it hold.
#[cfg(not(test))]
pub(super) const CAPACITY: usize = 8192;
/// The models mount this file as a test, and must see keys forgotten.
#[cfg(test)]
pub(super) const CAPACITY: usize = 4;
/// Keys that the policy names may take it this far.
pub(super) const SLOTS: usize = 1 << 14;
/// The slot of the keys that there is no room for.
pub(super) const OTHERS: u16 = 0;
/// How many keys it looks at, for one to forget.
const TRIES: usize = 16;

pub(super) trait Forget: Default {
    fn has_come_again(&self) -> bool;
}

pub(super) struct KeyTable<T> {
    /// Each has its key's hash, which the scope makes with a secret so that callers cannot steer it.
    slots: Vec<(u64, T)>,
    by_hash: FxHashMap<u64, u16>,
    /// Oldest first. A key moves from `new` to `known` when it reaches the front.
    new: VecDeque<u16>,
    known: VecDeque<u16>,
}

impl<T: Forget> Default for KeyTable<T> {
    fn default() -> Self {
        let (slots, by_hash, new, known) = Default::default();
        Self { slots, by_hash, new, known }
    }
}

impl<T: Forget> KeyTable<T> {
    /// The key's slot, which has a default value if the key is new. It may be that of a key which
    /// `can_forget` allows.
    pub(super) fn find(
        &mut self,
        hash: u64,
        is_named: bool,
        can_forget: impl Fn(&T) -> bool,
    ) -> u16 {
        if let Some(slot) = self.by_hash.get(&hash) {
            return *slot;
        }
        if self.slots.is_empty() {
            self.slots.push(Default::default());
        }
        let reused = if self.slots.len() < CAPACITY { None } else { self.forget_one(can_forget) };
        let slot = match reused {
            Some(slot) => slot,
            None if self.slots.len() >= if is_named { SLOTS } else { CAPACITY } => return OTHERS,
            None => {
                self.slots.push(Default::default());
                (self.slots.len() - 1) as u16
            }
        };
        self.slots[usize::from(slot)] = (hash, T::default());
        self.by_hash.insert(hash, slot);
        self.new.push_back(slot);
        slot
    }

    pub(super) fn get(&mut self, slot: u16) -> &mut T {
        &mut self.slots[usize::from(slot)].1
    }

    /// Each slot's value, with its key's hash.
    pub(super) fn iter(&self) -> impl Iterator<Item = &(u64, T)> {
        self.slots.iter()
    }

    fn forget_one(&mut self, can_forget: impl Fn(&T) -> bool) -> Option<u16> {
        for _ in 0..TRIES {
            let is_new = self.new.len() > CAPACITY / 4;
            let slot = if is_new { self.new.pop_front() } else { self.known.pop_front() }?;
            let (hash, value) = &self.slots[usize::from(slot)];
            let is_promoted = is_new && value.has_come_again();
            if !is_promoted && can_forget(value) {
                self.by_hash.remove(hash);
                return Some(slot);
            }
            if is_new && !is_promoted { &mut self.new } else { &mut self.known }.push_back(slot);
        }
        None
    }
}
