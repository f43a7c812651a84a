//! Delays and failures on purpose, for a game day.

use std::future::pending;
use std::time::Duration;

use serde::Deserialize;
use tonic::{Code, Status};

use crate::engine::before;
use crate::error::{Error, positive, require};
use crate::interceptor::{Call, Interceptor, Next, Outcome};
use crate::rt;
use crate::wire::status;

/// Delays a share of calls, fails them, or does one and then the other. Each call is picked at
/// random, and one that is failed goes no further.
///
/// Among a client's attempt interceptors it picks attempts, so that retry and hedging answer it.
///
/// The settings in a document are `share`, and at least one of `delay` and `status`, which is a
/// code's name in any letter case.
///
/// ```
/// use std::time::Duration;
/// use retune::stock::Fault;
///
/// let slow = Fault::delay(0.05, Duration::from_millis(200))?;
/// let failing = Fault::status(0.01, tonic::Code::Unavailable)?;
/// let both = failing.after(Duration::from_secs(1))?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Settings")]
pub struct Fault(Settings);

#[derive(Clone, Debug, Deserialize)]
struct Settings {
    share: f64,
    delay: Option<Duration>,
    status: Option<Failure>,
}

impl Fault {
    /// Holds `share` of calls, from 0 to 1, for `delay`. That counts against their deadlines.
    pub fn delay(share: f64, delay: Duration) -> Result<Self, Error> {
        Settings { share, delay: Some(delay), status: None }.try_into()
    }

    /// Fails `share` of calls, from 0 to 1, with `code`.
    pub fn status(share: f64, code: Code) -> Result<Self, Error> {
        let status = Some(status::name(code).to_owned().try_into()?);
        Settings { share, delay: None, status }.try_into()
    }

    /// Holds the calls that it picks for `delay` first.
    pub fn after(self, delay: Duration) -> Result<Self, Error> {
        Settings { delay: Some(delay), ..self.0 }.try_into()
    }
}

impl TryFrom<Settings> for Fault {
    type Error = Error;

    fn try_from(settings: Settings) -> Result<Self, Error> {
        let Settings { share, delay, status } = settings;
        require((0.0..=1.0).contains(&share), "share", "from 0 to 1", share)?;
        let acts = delay.is_some() || status.is_some();
        require(acts, "status", "set where `delay` is not", format_args!("missing"))?;
        delay.map_or(Ok(()), |delay| positive("delay", delay))?;
        Ok(Self(settings))
    }
}

impl Interceptor for Fault {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        if rt::random() < self.0.share {
            if let Some(delay) = self.0.delay {
                before(rt::now().checked_add(delay), next.runtime(), pending::<()>()).await;
            }
            if let Some(Failure(code)) = self.0.status {
                return Err(Status::new(code, "injected by the `fault` interceptor"));
            }
        }
        next.run(call).await
    }

    fn name(&self) -> &str {
        "fault"
    }
}

/// Any code but OK.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Failure(Code);

impl TryFrom<String> for Failure {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        let failures = || (Code::Cancelled as i32..=Code::Unauthenticated as i32).map(Code::from);
        let code = failures().find(|code| status::is_named(*code, &name));
        code.map(Self).ok_or_else(|| Error::Invalid {
            field: "status",
            allowed: format!("one of {}", Vec::from_iter(failures().map(status::name)).join(", ")),
            found: format!("{name:?}"),
        })
    }
}
