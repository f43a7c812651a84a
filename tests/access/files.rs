//! Bad certificate files, and what a source reports.

use std::fs;

use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use retune::config::CertificateSource;
use retune_tests::network::Network;
use retune_tests::node::{assert_invalid, put};
use retune_tests::pki::{Authority, provider};
use retune_tests::{Logs, millis, secs};

use crate::mount::{Mount, Way, loaded, rejected};

#[tokio::test]
async fn bad_files_keep_the_last_good_ones_with_one_warning_each() {
    let (logs, network) = (Logs::capture(), Network::default());
    let (authority, stranger) = (Authority::default(), Authority::default());
    let (leaf, other) = (authority.issue("a"), stranger.issue("a"));
    let mount = Mount::new(Way::Rename, &leaf, &authority.pem());
    let source = mount.source().settle(millis(5)).poll_interval(millis(1));
    let certificates = source.follow(provider()).await.unwrap();
    let _node = network.serve_with("a", |server| server.tls(certificates.server_tls().unwrap()));
    let client = authority.trusted().identity(&authority.issue("till").identity());

    let bundle = [stranger.pem(), authority.pem()].concat();
    let cases: [(&str, Option<&[u8]>, &str); 8] = [
        ("tls.crt", Some(other.pem.as_bytes()), "the certificate and its key"),
        ("tls.crt", Some(&leaf.pem.as_bytes()[..200]), "in the middle of a PEM block"),
        ("tls.key", Some(&leaf.key.as_bytes()[..100]), "in the middle of a PEM block"),
        ("tls.key", None, "does not exist"),
        ("ca.crt", Some(b""), "no PEM certificate"),
        ("ca.crt", Some(&bundle[..bundle.len() - 100]), "in the middle of a PEM block"),
        ("ca.crt", Some(&bundle[..stranger.pem().len() + 7]), "in the middle of a PEM block"),
        ("ca.crt", Some(&[b' '; (1 << 20) + 1]), "over 1 MiB"),
    ];
    for (count, (name, bytes, saying)) in (1..).zip(cases) {
        let good = fs::read(mount.at(name)).unwrap();
        let reason = rejected(&certificates, || match bytes {
            Some(bytes) => mount.rename_in(name, bytes),
            None => fs::remove_file(mount.at(name)).unwrap(),
        })
        .await;
        assert!(reason.contains(name) && reason.contains(saying), "{reason}");
        let status = certificates.status();
        assert!(!status.is_current() && status.to_string().ends_with(&reason), "{status}");
        put(&network.builder("https://a").tls(client.clone()).build().unwrap()).await.unwrap();
        // A second source fails on the same files, and meanwhile the first reads them again.
        assert_invalid(mount.source().follow(provider()).await, &reason);
        assert_eq!(logs.lines_with("WARN").len(), count, "{:#?}", logs.lines_with("WARN"));

        loaded(&certificates, || mount.rename_in(name, &good)).await;
        assert!(certificates.status().is_current());
    }

    // A good certificate does not go in beside bad authorities.
    rejected(&certificates, || mount.save(&other, b"")).await;
    put(&network.builder("https://a").tls(client).build().unwrap()).await.unwrap();
    certificates.stop().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_bundle_counts_only_once_its_writer_has_closed_it() {
    use std::io::Write;

    let (first, second) = (Authority::default(), Authority::default());
    let mount = Mount::new(Way::Rename, &first.issue("a"), &second.pem());
    let certificates = mount.follow().await;
    let mut file = fs::File::create(mount.at("ca.crt")).unwrap();
    file.write_all(&first.pem()).unwrap();
    tokio::time::sleep(millis(200)).await;
    assert_eq!(certificates.status().loads, 1);
    loaded(&certificates, move || file.write_all(&second.pem()).unwrap()).await;
    assert!(format!("{:?}", certificates.authorities()).contains("count: 2"));
    certificates.stop().await;
}

#[tokio::test]
async fn a_source_may_have_only_an_identity_or_only_authorities() {
    let (logs, network, authority) = (Logs::capture(), Network::default(), Authority::default());
    let leaf = authority.issue("a");
    let mount = Mount::new(Way::Rename, &leaf, &authority.pem());
    mount.rename_in("both.pem", [leaf.key, leaf.pem].concat().as_bytes());
    let source = || CertificateSource::new().settle(millis(5));
    assert_invalid(source().follow(provider()).await, "`identity`, `authorities` or both");
    let server = source().identity(mount.at("both.pem"), mount.at("both.pem"));
    let server = server.follow(provider()).await.unwrap();
    let client = source().authorities(mount.at("ca.crt")).follow(provider()).await.unwrap();
    assert_invalid(client.server_tls(), "`identity`");
    assert_eq!(client.status().time_to_expiry(), None);

    let _node = network.serve_with("a", |builder| builder.tls(server.server_tls().unwrap()));
    let channel = network.builder("https://a").tls(client.client_tls().unwrap()).build().unwrap();
    let (mut detached, mut dropped) = (server.subscribe(), client.subscribe());
    server.detach();
    drop(client);
    dropped.wait_for(|status| status.stopped).await.unwrap();
    assert_eq!(logs.lines_with("handle was dropped").len(), 1);
    put(&channel).await.unwrap();
    mount.rename_in("both.pem", b"");
    detached.wait_for(|status| status.rejection.is_some()).await.unwrap();
}

#[tokio::test]
async fn the_status_and_a_gauge_give_the_time_to_expiry() {
    let exporter = InMemoryMetricExporter::default();
    let meters = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
    let gauge = |name: &str| {
        exporter.reset();
        meters.force_flush().unwrap();
        let exports = exporter.get_finished_metrics().unwrap();
        let metrics = exports.iter().flat_map(|it| it.scope_metrics()).flat_map(|it| it.metrics());
        let mut values = Vec::new();
        for metric in metrics.filter(|it| it.name() == name) {
            let AggregatedMetrics::U64(MetricData::Gauge(gauge)) = metric.data() else { panic!() };
            values.extend(gauge.data_points().map(|it| it.value()));
        }
        values.sort();
        values
    };
    let hours = |seconds: u64| (seconds + 1800) / 3600;
    let hours_left =
        || Vec::from_iter(gauge("retune.certificate.time_to_expiry").into_iter().map(hours));
    let authority = Authority::default();
    let lasting = |hours: u64| authority.issue_for("a", secs(hours * 3600));
    let mounts = [2, 9].map(|hours| Mount::new(Way::Rename, &lasting(hours), &authority.pem()));
    let follow = |at: usize| mounts[at].source().metrics(&meters.meter("test")).follow(provider());
    let (first, second) = (follow(0).await.unwrap(), follow(1).await.unwrap());
    assert_eq!(hours_left(), [2, 9]);

    loaded(&first, || mounts[0].save(&lasting(5), &authority.pem())).await;
    rejected(&first, || mounts[0].save(&lasting(7), b"")).await;
    assert_eq!((hours_left(), gauge("retune.certificate.stale")), (vec![5, 9], vec![0, 1]));
    assert_eq!(hours(first.status().time_to_expiry().unwrap().as_secs()), 5);
    assert!(first.status().to_string().starts_with("load 2 is in use; its certificate expires in"));
    first.stop().await;
    assert_eq!(hours_left(), [9]);
    second.stop().await;
}
