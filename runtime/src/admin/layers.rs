//! A member's document as a lasting part, under changes that run out.

use std::time::Instant;

use crate::config::document::{Edit, Node};

#[derive(Clone, Default)]
pub(super) struct Layers {
    /// What will run once every temporary change has run out.
    pub(super) lasting: Node,
    /// Oldest first.
    pub(super) temporary: Vec<Temporary>,
}

#[derive(Clone)]
pub(super) struct Temporary {
    pub(super) edits: Vec<Edit>,
    pub(super) until: Instant,
}

impl Layers {
    pub(super) fn new(lasting: Node) -> Self {
        Self { lasting, temporary: Vec::new() }
    }

    /// The document that runs.
    pub(super) fn flatten(&self) -> Node {
        let mut document = self.lasting.clone();
        let edits = self.temporary.iter().flat_map(|temporary| &temporary.edits);
        edits.for_each(|edit| edit.apply(&mut document));
        document
    }

    /// A lasting edit takes effect at once, so it also replaces what temporary ones say of its key.
    pub(super) fn edit(&mut self, edits: Vec<Edit>, until: Option<Instant>) {
        if let Some(until) = until.filter(|_| !edits.is_empty()) {
            return self.temporary.push(Temporary { edits, until });
        }
        for edit in edits {
            edit.apply(&mut self.lasting);
            self.temporary.retain_mut(|Temporary { edits, .. }| {
                edits.retain(|earlier| !earlier.path.starts_with(&edit.path));
                if edits.iter().any(|earlier| edit.path.starts_with(&earlier.path)) {
                    edits.push(edit.clone());
                }
                !edits.is_empty()
            });
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.temporary.iter().map(|temporary| temporary.until).min()
    }

    /// The layers without the changes that have run out by `now`.
    pub(super) fn at(mut self, now: Instant) -> Self {
        self.temporary.retain(|temporary| temporary.until > now);
        self
    }
}
