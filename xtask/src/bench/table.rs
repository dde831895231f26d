//! The benchmark's one table.

/// One line: something that a user does, beside what they would otherwise use.
pub struct Row {
    what: String,
    ours: String,
    beside: String,
    theirs: String,
    ratio: String,
}

fn duration(millis: f64) -> String {
    match millis {
        ..1.0 => format!("{millis:.2} ms"),
        ..100.0 => format!("{millis:.1} ms"),
        ..10_000.0 => format!("{millis:.0} ms"),
        _ => format!("{:.0} s", millis / 1000.0),
    }
}

impl Row {
    /// Two times in milliseconds.
    pub fn times(what: impl Into<String>, beside: &str, [ours, theirs]: [f64; 2]) -> Self {
        let ratio = match ours / theirs {
            ratio @ 10.0.. => format!("{ratio:.0}"),
            ratio @ 0.5.. => format!("{ratio:.2}"),
            ratio @ 0.1.. => format!("1/{:.1}", 1.0 / ratio),
            ratio => format!("1/{:.0}", 1.0 / ratio),
        };
        let (ours, theirs) = (duration(ours), duration(theirs));
        Self { what: what.into(), ours, beside: beside.into(), theirs, ratio }
    }

    /// A figure with no peer, such as memory.
    pub fn figure(what: impl Into<String>, ours: String) -> Self {
        let (beside, theirs, ratio) = Default::default();
        Self { what: what.into(), ours, beside, theirs, ratio }
    }
}

pub fn print_heading() {
    println!("| what | ours | beside | theirs | ours over theirs |\n|---|--:|---|--:|--:|");
}

pub fn print(rows: Vec<Row>) {
    for Row { what, ours, beside, theirs, ratio } in rows {
        println!("| {what} | {ours} | {beside} | {theirs} | {ratio} |");
    }
}
