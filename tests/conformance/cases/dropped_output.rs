use crate::world::World;

crate::cases![text_says_where_bytes_were_dropped_and_has_no_false_line: Kernel];

fn text_says_where_bytes_were_dropped_and_has_no_false_line(w: &World) {
    let result = w.json(&["exec", "seq 1000000; seq 1000000 >&2"]);
    let printed = w.ok(&["exec", "--max-output", "1m", "seq 1000000"]);
    let dropped = 6_888_896 - (1 << 20);
    assert!(result["stdout_dropped"] == dropped && result["stderr_dropped"] == dropped);
    for text in [result["stdout"].as_str().unwrap(), result["stderr"].as_str().unwrap(), &printed] {
        let lines: Vec<&str> = text.lines().collect();
        let mark = format!("[… {dropped} bytes dropped …]");
        let gap = lines.iter().position(|line| line.contains(&mark)).expect("no line has the mark");
        let counts = |(line, number): (&&str, usize)| *line == number.to_string();
        assert!(lines[..gap].iter().zip(1..).all(counts));
        assert!(lines[gap + 1..].iter().rev().zip((1..=1_000_000).rev()).all(counts));
    }

    let job = w.ok(&["exec", "-d", "yes 123456789 | head -c 16777221"]);
    w.ok(&["job", "wait", &job]);
    let start = "[… 5 bytes dropped …]6789\n123456789\n";
    assert!(w.ok(&["job", "logs", "--follow", &job]).starts_with(start));
    let log = w.json(&["job", "logs", &job]);
    assert!(log["dropped"] == 5 && log["log"].as_str().unwrap().starts_with(start));
}
