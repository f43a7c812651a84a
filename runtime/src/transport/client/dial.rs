//! Opens a connection to one endpoint.

use std::future::pending;
use std::io;
use std::sync::Arc;

use http::Uri;
use http::uri::Scheme;
use tokio::net::TcpStream;

use super::Settings;
use super::connection::{Connection, Connector, Remote};
use super::target::{Address, Destination};
use crate::contain::contain_io;
use crate::rt::{sleep, timeout};
use crate::transport::BoxIo;
use crate::transport::trust::Trust;

pub(super) async fn open(
    destination: &Destination,
    settings: &Settings,
    connector: &Arc<Connector>,
) -> Result<Arc<Connection>, String> {
    let remote = Remote {
        name: destination.address.to_string().into(),
        scheme: scheme(settings),
        authority: settings.authority.as_ref().unwrap_or(&destination.authority).clone(),
    };
    let io = contain_io("the connector", dial(destination, settings));
    connector.open(io, remote).await.map_err(|error| error.to_string())
}

fn scheme(settings: &Settings) -> Scheme {
    if settings.uses_tls() { Scheme::HTTPS } else { Scheme::HTTP }
}

async fn dial(
    destination: &Destination,
    settings: &Settings,
) -> io::Result<(BoxIo, Option<Trust>)> {
    // A host that drops packets refuses nothing, and the kernel's own retries grow seconds apart.
    // So further tries run beside the first, which a slow link may need all of its time for.
    let parallel_tries = async {
        let Some(interval) = settings.redial_policy().parallel_tries else {
            return pending().await;
        };
        sleep(interval).await;
        loop {
            if let Ok(answer) = timeout(interval, connect(destination, settings)).await {
                return answer;
            }
        }
    };
    let io = tokio::select! {
        biased;
        first = connect(destination, settings) => first?,
        fresh = parallel_tries => fresh?,
    };
    #[cfg(feature = "tls")]
    if let Some(tls) = &settings.tls {
        let (io, trust) = tls.connect(destination.host(), io).await?;
        return Ok((io, Some(trust)));
    }
    Ok((io, None))
}

async fn connect(destination: &Destination, settings: &Settings) -> io::Result<BoxIo> {
    Ok(match (&settings.connector, &destination.address) {
        (Some(connector), address @ (Address::Socket(_) | Address::Name(..))) => {
            let uri = Uri::builder().scheme(scheme(settings)).authority(address.to_string());
            connector(uri.path_and_query("/").build().map_err(io::Error::other)?).await?
        }
        (None, Address::Socket(address)) => {
            let stream = TcpStream::connect(address).await?;
            settings.tcp.apply(&stream)?;
            Box::new(stream)
        }
        #[cfg(unix)]
        (_, Address::Unix(path)) => Box::new(tokio::net::UnixStream::connect(path).await?),
        // tokio takes a leading NUL to mean the abstract namespace.
        #[cfg(target_os = "linux")]
        (_, Address::UnixAbstract(name)) => {
            Box::new(tokio::net::UnixStream::connect(format!("\0{name}")).await?)
        }
        _ => return Err(io::ErrorKind::Unsupported.into()),
    })
}
