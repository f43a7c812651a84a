//! A channel's policy, and its assembly.

use std::fmt;
use std::sync::Arc;

use super::Channel;
use crate::Target;
use crate::engine::CarrierInfo;
use crate::error::{Error, positive};
use crate::interceptor::Side;
use crate::setup::{Setup, policy_setters};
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

    /// Checks the target, options and first policy. The channel connects on first use. Its tasks
    /// run on this runtime or, if there is none or it has ended, on that of the next call.
    pub fn build(mut self) -> Result<Channel, Error> {
        positive("max_one_way_calls", self.max_one_way_calls)?;
        self.parse_options()?;
        self.setup.one_way_calls = Some(self.max_one_way_calls as usize);
        let target = self.target.canonical_name();
        let mut carrier_info = CarrierInfo { is_own: true, target, ..CarrierInfo::default() };
        let (replay, runtime) =
            (Arc::clone(&carrier_info.replay), Arc::clone(&carrier_info.runtime));
        let transport = Transport::new(self.target, self.settings, replay, runtime)?;
        carrier_info.endpoints = Some(transport.endpoints());
        Ok(Channel { dispatcher: self.setup.build(Side::Client, carrier_info)?, transport })
    }
}

impl fmt::Debug for ChannelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelBuilder").field("target", &self.target).finish_non_exhaustive()
    }
}
