//! A channel's policy, and its assembly.

use std::fmt;
use std::sync::Arc;

use super::Channel;
use crate::Target;
use crate::error::{Error, positive};
use crate::policy::engine::{Below, Engine, Setup};
use crate::policy::sealed::Side;
use crate::policy::setters::policy_setters;
use crate::rt::Home;
use crate::transport::client::{Settings, Transport};

/// Describes a [`Channel`]. Nothing is checked until [`build`](Self::build).
#[must_use]
pub struct ChannelBuilder {
    target: Target,
    setup: Setup,
    pub(super) settings: Settings,
    pub(super) authority: Option<String>,
    pub(super) user_agent: Option<String>,
    max_one_way_calls: u32,
}

impl ChannelBuilder {
    pub(super) fn new(target: Target) -> Self {
        let (setup, settings) = Default::default();
        Self { target, setup, settings, authority: None, user_agent: None, max_one_way_calls: 1024 }
    }

    policy_setters!(client);

    /// How many one-way calls may be outstanding before callers wait. The default is 1,024.
    pub fn max_one_way_calls(mut self, calls: u32) -> Self {
        self.max_one_way_calls = calls;
        self
    }

    /// Checks the target, options and first policy. The channel connects on first use, on the
    /// runtime that makes that call.
    pub fn build(mut self) -> Result<Channel, Error> {
        positive("max_one_way_calls", self.max_one_way_calls)?;
        self.parse_options()?;
        let below = Below {
            ends_calls_at_cut: true,
            one_way_calls: Some(self.max_one_way_calls as usize),
            replay: Arc::default(),
            target: self.target.canonical_name(),
        };
        let transport = Transport::new(
            self.target,
            self.settings,
            Arc::clone(&below.replay),
            Arc::new(Home::here()),
        )?;
        Ok(Channel { engine: Engine::new(Side::Client, self.setup, below)?, transport })
    }
}

impl fmt::Debug for ChannelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelBuilder").field("target", &self.target).finish_non_exhaustive()
    }
}
