//! A rule of `allow_requests` is stored in a form that means the same, and no spelling of a path leaves the rule's directory.
#![no_main]

use sandbox_domain::network::request_rules::{HttpRequest, RequestRule, matching};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (rule, request) = text.split_once('\n').unwrap_or((text, ""));
    let (method, target) = request.split_once(' ').unwrap_or(("GET", request));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let request = HttpRequest { method, path, query, ..HttpRequest::default() };
    let host = "git.test".parse().unwrap();
    if let Ok(rule) = rule.parse::<RequestRule>() {
        assert_eq!(rule.to_string().parse().as_ref(), Ok(&rule));
        matching([&rule], &host, &request);
    }
    if matching([&"READ git.test/org/**".parse().unwrap()], &host, &request).is_some() {
        assert!(["GET", "HEAD", "OPTIONS"].contains(&method));
        assert_eq!(first_dir(path).as_deref(), Some("org"));
    }
});

/// Where a server ends up that decodes twice, takes `\` for `/`, drops `;parameters`, and resolves `..`.
fn first_dir(path: &str) -> Option<String> {
    let path = decoded(&decoded(path)).replace('\\', "/");
    let mut dirs = Vec::new();
    for segment in path.split('/').filter_map(|segment| segment.split(';').next()) {
        match segment.trim() {
            "" | "." => {}
            ".." => drop(dirs.pop()),
            name => dirs.push(name.to_owned()),
        }
    }
    dirs.into_iter().next()
}

fn decoded(text: &str) -> String {
    let (mut bytes, mut at) = (Vec::new(), 0);
    while let Some(&byte) = text.as_bytes().get(at) {
        let escape = text.get(at + 1..at + 3).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        let escape = escape.filter(|_| byte == b'%');
        bytes.push(escape.unwrap_or(byte));
        at += if escape.is_some() { 3 } else { 1 };
    }
    String::from_utf8_lossy(&bytes).into()
}
