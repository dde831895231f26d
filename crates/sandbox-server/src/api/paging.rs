//! Listings, a page at a time.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;

use crate::refusal::{Refusal, Result};

const DEFAULT_SIZE: usize = 100;
const MAX_SIZE: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    limit: Option<usize>,
    /// The key of the last item that was given, so that no item is missed when an earlier one goes.
    next_token: Option<String>,
    order: Option<Order>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

impl Page {
    /// This page of `items`, by default the newest first. `key` gives an item's time and its id.
    pub fn of<T>(
        self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> (u64, &str),
        show: impl Fn(&T) -> Value,
    ) -> Result<Response> {
        let size = self.limit.unwrap_or(DEFAULT_SIZE);
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(Refusal::invalid(format_args!("a page's limit is from 1 to {MAX_SIZE}")));
        }
        let keyed = |item| {
            let (time, id) = key(&item);
            (format!("{time:016}-{id}"), item)
        };
        let mut items: Vec<_> = items.into_iter().map(keyed).collect();
        let compare = |a: &String, b: &String| {
            if self.order == Some(Order::Asc) { a.cmp(b) } else { b.cmp(a) }
        };
        items.retain(|(key, _)| {
            self.next_token.as_ref().is_none_or(|last| compare(last, key).is_lt())
        });
        items.sort_by(|(a, _), (b, _)| compare(a, b));
        let next = (items.len() > size).then(|| [("x-next-token", items[size - 1].0.clone())]);
        Ok((next, Json(Vec::from_iter(items.iter().take(size).map(|(_, item)| show(item)))))
            .into_response())
    }
}

/// Whether a filter, which is a list with commas, lets `value` through.
pub fn lets_through(filter: Option<&str>, value: &str) -> bool {
    filter.is_none_or(|list| list.is_empty() || list.split(',').any(|entry| entry == value))
}
