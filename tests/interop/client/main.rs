//! gRPC's interop client on Retune's transport. It exits with zero if the case passes.
//!
//! ```text
//! interop-client --server_host=H --server_port=N --test_case=NAME [--full_policy]
//!                [--use_tls [--ca_file=PEM] [--server_host_override=NAME]]
//! ```
//!
//! Without `--ca_file` it trusts the system's authorities.

mod compression;
mod http2;
mod standard;

use std::time::Duration;

use retune::tls::ClientTls;
use retune::{Chain, Channel, Methods, Retry, Telemetry};
use retune_tests::interop::proto::DESCRIPTORS;
use retune_tests::interop::proto::test_service_client::TestServiceClient;
use retune_tests::interop::{Failure, Flags, Narrate};
use retune_tests::pki;

type Client = TestServiceClient<Channel>;
type Passed = Result<(), Failure>;

#[tokio::main]
async fn main() -> Passed {
    let flags = Flags::parse(&[
        "server_host",
        "server_port",
        "test_case",
        "full_policy",
        "use_tls",
        "ca_file",
        "server_host_override",
    ])?;
    let channel = channel(&flags)?;
    run(flags.require("test_case")?, &channel).await?;
    channel.stop(Duration::from_secs(5)).await;
    Ok(())
}

fn channel(flags: &Flags) -> Result<Channel, Failure> {
    let (host, port) =
        (flags.get("server_host").unwrap_or("localhost"), flags.require("server_port")?);
    let mut channel = Channel::builder(format!("{host}:{port}"));
    let name = flags.get("server_host_override");
    if let Some(name) = name {
        channel = channel.authority(name);
    }
    if flags.is_on("use_tls")? {
        let tls = match flags.get("ca_file") {
            Some(_) => ClientTls::new(pki::provider(), &flags.file("ca_file")?)?,
            None => ClientTls::with_system_roots(pki::provider())?,
        };
        channel = channel.tls(tls.server_name(name.unwrap_or(host))?);
    }
    if flags.is_on("full_policy")? {
        channel = channel
            .methods(Methods::from_descriptors(DESCRIPTORS)?)
            .interceptors(Chain::new().with(Narrate))
            .retry(Retry::BuiltIn(Default::default()))
            .timeout(Duration::from_secs(60))
            .telemetry(Telemetry::new());
    }
    Ok(channel.build()?)
}

async fn run(case: &str, channel: &Channel) -> Passed {
    match case {
        "client_compressed_unary" => compression::client_unary(channel, true).await,
        "client_compressed_streaming" => compression::client_streaming(channel, true).await,
        // For a server that cannot see whether a request was compressed.
        "client_compressed_unary_noprobe" => compression::client_unary(channel, false).await,
        "client_compressed_streaming_noprobe" => {
            compression::client_streaming(channel, false).await
        }
        "server_compressed_unary" => compression::server_unary(channel).await,
        "server_compressed_streaming" => compression::server_streaming(channel).await,
        "goaway" => http2::goaway(channel).await,
        "rst_after_header" | "rst_during_data" | "rst_after_data" => http2::reset(channel).await,
        "max_streams" => http2::max_streams(channel).await,
        "ping" | "data_frame_padding" | "no_df_padding_sanity_test" => {
            standard::large_unary(&mut Client::new(channel.clone())).await
        }
        _ => standard::run(case, channel).await,
    }
}
