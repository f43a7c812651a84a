//! Draws each stack's throughput against tonic's, as an SVG bar chart.

use retune_benches::load::{PAIRS, STACKS};

use crate::report::Results;

const COLOURS: [&str; 3] = ["#a8adb5", "#1f6fb2", "#e08a1e"];
const WIDTH: f64 = 780.0;
const LEFT: f64 = 210.0;
const TOP: f64 = 76.0;
const BAR: f64 = 14.0;
const GROUP: f64 = 4.0 * BAR;

pub fn draw(results: &[Results]) -> String {
    let ratios = |row: &Results| -> Vec<_> {
        PAIRS.iter().map(|(ours, peer)| row.series[*ours].against(&row.series[*peer])).collect()
    };
    let largest = results.iter().flat_map(ratios).map(|ratio| ratio.high).fold(1.0, f64::max);
    let x = |ratio: f64| LEFT + ratio / largest * (WIDTH - LEFT - 50.0);
    let bottom = TOP + results.len() as f64 * GROUP;

    let mut shapes = vec![text(
        16.0,
        24.0,
        "start",
        "Calls per second, as a multiple of tonic's. Lines span the quartiles.",
    )];
    for (at, ((name, _), colour)) in
        PAIRS.map(|(ours, _)| STACKS[ours]).into_iter().zip(COLOURS).enumerate()
    {
        let left = LEFT + at as f64 * 160.0;
        shapes.extend([bar(left, 40.0, BAR, colour), text(left + BAR + 6.0, 51.0, "start", name)]);
    }
    for (at, row) in results.iter().enumerate() {
        let top = TOP + at as f64 * GROUP;
        shapes.push(text(LEFT - 10.0, top + 1.8 * BAR, "end", row.row));
        for (at, (ratio, colour)) in ratios(row).into_iter().zip(COLOURS).enumerate() {
            let top = top + at as f64 * BAR;
            let middle = top + BAR / 2.0 - 1.0;
            shapes.extend([
                bar(LEFT, top, x(ratio.median) - LEFT, colour),
                line((x(ratio.low), middle), (x(ratio.high), middle), "none"),
                text(
                    x(ratio.high.max(1.0)) + 6.0,
                    middle + 4.0,
                    "start",
                    &format!("{:.2}", ratio.median),
                ),
            ]);
        }
    }
    shapes.push(line((x(1.0), TOP - 8.0), (x(1.0), bottom), "4 3"));
    shapes.push(text(x(1.0), bottom + 14.0, "middle", "tonic"));

    let (height, shapes) = (bottom + 26.0, shapes.join("\n"));
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}\n</svg>\n"
    )
}

fn bar(x: f64, y: f64, width: f64, colour: &str) -> String {
    format!(
        "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{}' fill='{colour}'/>",
        BAR - 2.0
    )
}

fn line((x1, y1): (f64, f64), (x2, y2): (f64, f64), dashes: &str) -> String {
    format!(
        "<path d='M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}' stroke='black' stroke-dasharray='{dashes}'/>"
    )
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{words}</text>")
}
