//! A source's gauges. They read its status when the meter collects.

use std::path::Path;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};
use tokio::sync::watch::Receiver;

use super::status::CertificateStatus;

pub(super) fn observe(meter: &Meter, file: &Path, status: &Receiver<CertificateStatus>) {
    let callback = |read: fn(&CertificateStatus) -> Option<u64>| {
        let (status, labels) =
            (status.clone(), [KeyValue::new("retune.file", file.display().to_string())]);
        move |gauge: &dyn AsyncInstrument<u64>| {
            // A meter never forgets a callback, and another source may follow these files by now.
            let status = status.borrow().clone();
            if let Some(value) = read(&status).filter(|_| !status.stopped) {
                gauge.observe(value, &labels);
            }
        }
    };
    meter
        .u64_observable_gauge("retune.certificate.time_to_expiry")
        .with_unit("s")
        .with_description("How long the certificate in use is still valid.")
        .with_callback(callback(|status| Some(status.time_to_expiry()?.as_secs())))
        .build();
    meter
        .u64_observable_gauge("retune.certificate.stale")
        .with_unit("{source}")
        .with_description("1 while the files on disk are rejected.")
        .with_callback(callback(|status| Some(status.rejection.is_some().into())))
        .build();
}
