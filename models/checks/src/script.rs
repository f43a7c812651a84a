//! Test inputs, decoded from bytes so that proptest and libFuzzer can both supply them.

use std::time::Duration;

use arbitrary::{Arbitrary, Result, Unstructured};

/// How to build the subject, and what to do to it.
#[derive(Debug)]
pub struct Script<Setup, Step> {
    pub(crate) setup: Setup,
    pub(crate) steps: Vec<Step>,
}

/// Uses up the input. A derived `Vec` ends on a coin toss, so random bytes would give it one step.
impl<'a, Setup: Arbitrary<'a>, Step: Arbitrary<'a>> Arbitrary<'a> for Script<Setup, Step> {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let mut script = Self { setup: input.arbitrary()?, steps: Vec::new() };
        while !input.is_empty() {
            script.steps.push(input.arbitrary()?);
        }
        Ok(script)
    }
}

/// Any `Duration`, most often a few milliseconds so that times collide.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub(crate) enum Span {
    Tiny(u8),
    Millis(u8),
    Nanos(u64),
    Any(Duration),
    NearMax(u8),
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        match span {
            Span::Tiny(millis) => Self::from_millis(u64::from(millis % 4)),
            Span::Millis(millis) => Self::from_millis(millis.into()),
            Span::Nanos(nanos) => Self::from_nanos(nanos),
            Span::Any(duration) => duration,
            Span::NearMax(nanos) => Self::MAX - Self::from_nanos(u64::from(nanos % 4)),
        }
    }
}

/// Removes one of `items`, if there are any.
pub(crate) fn take<T>(items: &mut Vec<T>, choice: u8) -> Option<T> {
    usize::from(choice).checked_rem(items.len()).map(|index| items.swap_remove(index))
}
