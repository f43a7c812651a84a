//! Captures what `tracing` writes on this thread.

use std::io;
use std::sync::{Arc, Mutex};

use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::FmtSpan;

/// Events at INFO and above, and each span as it closes, until this is dropped. It sees only its
/// own thread, so use it on a current-thread runtime.
#[derive(Debug)]
pub struct Logs {
    text: Text,
    _subscribed: DefaultGuard,
}

#[derive(Clone, Debug, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl Logs {
    /// Starts to capture.
    pub fn capture() -> Self {
        // While it has one subscriber, tracing caches "disabled" for a call site that another
        // thread reaches first. A global one makes it ask them all.
        _ = tracing::subscriber::set_global_default(tracing_subscriber::registry());
        let text = Text::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_writer(move || writer.clone())
            .with_span_events(FmtSpan::CLOSE)
            .without_time()
            // loom enables the `ansi` feature for the whole build.
            .with_ansi(false)
            .finish();
        Self { text, _subscribed: tracing::subscriber::set_default(subscriber) }
    }

    /// The lines so far that contain `needle`.
    pub fn lines_with(&self, needle: &str) -> Vec<String> {
        let text = self.text.0.lock().unwrap();
        let lines = str::from_utf8(&text).unwrap().lines();
        lines.filter(|line| line.contains(needle)).map(str::to_owned).collect()
    }
}

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
