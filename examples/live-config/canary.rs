//! A composite: it sends a share of calls down a second chain of registered interceptors.
//!
//! Both chains are laid end to end behind one that picks a track for the call. Each of their
//! interceptors then runs on its own track, and steps aside on the other.

use retune::config::{FactoryError, Part, Parts};
use retune::{Call, Chain, Interceptor, Next, Outcome};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Settings {
    /// The share of calls that take `trial`, from 0 to 1.
    share: f64,
    stable: Vec<String>,
    trial: Vec<String>,
}

pub fn canary(settings: Settings, parts: &mut Parts<'_>) -> Result<Chain, FactoryError> {
    let Settings { share, stable, trial } = settings;
    if !(0.0..=1.0).contains(&share) {
        return Err(format!("`share` must be from 0 to 1, but is {share}").into());
    }
    let mut chain = Chain::new().with(Split { share });
    for (track, names) in [(Track::Stable, stable), (Track::Trial, trial)] {
        for part in parts.get(&names)? {
            chain.push(OnTrack { track, part });
        }
    }
    Ok(chain)
}

#[derive(Clone, Copy, PartialEq)]
enum Track {
    Stable,
    Trial,
}

struct Split {
    share: f64,
}

impl Interceptor for Split {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        let track = if fastrand::f64() < self.share { Track::Trial } else { Track::Stable };
        call.extensions_mut().insert(track);
        next.run(call).await
    }

    fn name(&self) -> &str {
        "canary"
    }
}

struct OnTrack {
    track: Track,
    part: Part,
}

impl Interceptor for OnTrack {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        if call.extensions().get() == Some(&self.track) {
            self.part.intercept(call, next).await
        } else {
            next.run(call).await
        }
    }

    fn name(&self) -> &str {
        self.part.name()
    }
}
