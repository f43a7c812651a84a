//! The gates. Each compares with a reference from the same run, or with a limit written here.

use crate::counts::{Cost, cost};

#[derive(Default)]
struct Gates {
    passed: u32,
    failed: u32,
}

impl Gates {
    fn at_most(&mut self, what: &str, measured: f64, limit: f64) {
        // The counts are whole numbers over the repeats, so only their division is inexact.
        let holds = measured <= limit + 1e-9;
        *(if holds { &mut self.passed } else { &mut self.failed }) += 1;
        let verdict = if holds { "ok  " } else { "FAIL" };
        println!("{verdict} {what:<66} {measured:>9.4}  limit {limit}");
    }

    fn more_allocations(&mut self, what: &str, measured: Cost, reference: Cost, limit: f64) {
        self.at_most(
            &format!("{what}: more allocations"),
            measured.allocations - reference.allocations,
            limit,
        );
    }

    fn instruction_ratio(&mut self, what: &str, measured: Cost, reference: Cost, limit: f64) {
        self.at_most(
            &format!("{what}: instruction ratio"),
            measured.instructions / reference.instructions,
            limit,
        );
    }
}

/// Prints every gate, and exits with a failure unless all hold.
pub fn check() {
    let unary = |id: &str| cost(&format!("unary.{id}"));
    let (tonic, reference, empty, full) =
        (unary("tonic"), unary("reference"), unary("empty"), unary("full"));
    let (capture, load_full) = (cost("cell.capture"), cost("peer.load_full"));
    assert!(reference.allocations > 0.0, "DHAT saw no allocation, so no gate on them could fail");

    println!("\n{:<22} {:>12} {:>12} {:>9}", "each", "instructions", "allocations", "bytes");
    let summary = [
        ("stock tonic", tonic),
        ("tonic, hand-built", unary("hand_built")),
        ("no policy code", reference),
        ("empty policy", empty),
        ("full policy", full),
        ("Cell::capture", capture),
        ("ArcSwap::load_full", load_full),
    ];
    for (name, Cost { instructions, allocations, bytes }) in summary {
        println!("{name:<22} {instructions:>12.0} {allocations:>12.2} {bytes:>9.0}");
    }
    println!();

    let mut gates = Gates::default();
    for (what, id) in [
        ("empty client", "empty_client"),
        ("empty server", "empty_server"),
        ("both empty", "empty"),
    ] {
        let (what, measured) = (format!("{what} against no policy code"), unary(id));
        gates.more_allocations(&what, measured, reference, 0.0);
        gates.at_most(&format!("{what}: more bytes"), measured.bytes - reference.bytes, 0.0);
        gates.instruction_ratio(&what, measured, reference, 1.01);
    }

    let what = "after 100,000 replacements";
    let (replaced, control) = (unary("replaced"), unary("not_replaced"));
    gates.at_most(
        &format!("{what}: change in allocations"),
        (replaced.allocations - empty.allocations).abs(),
        0.0,
    );
    let drift = (replaced.instructions / control.instructions - 1.0).abs();
    gates.at_most(&format!("{what}: change in instructions"), drift, 0.005);

    gates.more_allocations(
        "client timeout against the caller's own",
        unary("client_timeout"),
        unary("own_deadline"),
        0.0,
    );
    gates.more_allocations("server timeout against none", unary("server_timeout"), empty, 0.0);
    gates.more_allocations(
        "retry on a method that is not eligible",
        unary("put_under_retry"),
        unary("put"),
        0.0,
    );

    gates.at_most("capture and release: allocations", capture.allocations, 0.0);
    gates.instruction_ratio("capture and release against load_full", capture, load_full, 0.99);

    for side in ["client", "server"] {
        let [one, two, ten] = [1, 2, 10].map(|length| unary(&format!("{side}_{length}")));
        gates.more_allocations(&format!("{side}: a second no-op"), two, one, 1.0);
        gates.more_allocations(&format!("{side}: eight further no-ops"), ten, two, 8.0);
    }

    // Rounded, because h2 renews its read buffer once in about a hundred calls under every stack.
    gates.at_most("empty policy: allocations", empty.allocations.round(), 45.0);
    gates.instruction_ratio("empty policy against stock tonic", empty, tonic, 0.78);
    gates.at_most("full policy: allocations", full.allocations.round(), 58.0);
    gates.instruction_ratio("full policy against stock tonic", full, tonic, 0.83);

    println!("\ngates: {} passed, {} failed", gates.passed, gates.failed);
    if gates.failed > 0 {
        std::process::exit(1);
    }
}
