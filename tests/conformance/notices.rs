//! Reads the notices in a JSON result.

use serde_json::Value;

/// The message of the result's notice of this kind.
#[track_caller]
pub fn notice<'a>(result: &'a Value, kind: &str) -> &'a str {
    let found =
        result["notices"].as_array().into_iter().flatten().find(|notice| notice["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} notice in {result}"))["message"].as_str().unwrap()
}

pub fn notice_kinds(result: &Value) -> Vec<&str> {
    let notices = result["notices"].as_array().into_iter().flatten();
    // Which limits can be enforced depends on the machine.
    notices
        .filter_map(|notice| notice["kind"].as_str())
        .filter(|kind| *kind != "not_enforced")
        .collect()
}
