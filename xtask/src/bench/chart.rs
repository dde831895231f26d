//! The README's chart.

use super::latency::{CLI, LIBRARY, Timings};

const LABELS: f64 = 200.0;
const BARS: f64 = 420.0;

pub fn draw(timings: &Timings) -> String {
    let mut bars: Vec<(&str, f64)> =
        timings.iter().map(|(name, samples)| (*name, samples.median())).collect();
    bars.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (longest, height) = (bars.last().map_or(1.0, |bar| bar.1), 56 + 28 * bars.len());
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"700\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"14\">\n"
    );
    svg += "<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n<text x=\"12\" y=\"26\" font-weight=\"bold\">Median time of a trivial command (shorter is better)</text>\n";
    for (index, (name, millis)) in bars.into_iter().enumerate() {
        let (y, width, colour) = (
            44 + 28 * index,
            BARS * millis / longest,
            if [LIBRARY, CLI].contains(&name) { "#0969da" } else { "#8c959f" },
        );
        let label =
            if name == LIBRARY { "sandbox library, Docker".into() } else { name.replace('`', "") };
        svg += &format!(
            "<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{label}</text>",
            LABELS - 8.0,
            y + 15
        );
        svg += &format!(
            "<rect x=\"{LABELS}\" y=\"{y}\" width=\"{width:.1}\" height=\"20\" fill=\"{colour}\"/>"
        );
        svg += &format!(
            "<text x=\"{:.1}\" y=\"{}\">{millis:.1} ms</text>\n",
            LABELS + width + 6.0,
            y + 15
        );
    }
    svg + "</svg>\n"
}
