//! A setting's value before its type is known, and reading it as each type.

use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;

use crate::{Error, Result};

/// A value as a file, a flag or a variable has it.
#[derive(Clone, PartialEq)]
pub enum Value {
    /// Text from a flag or variable, which may stand for any type. A list or table is then JSON, or comma-separated.
    Loose(String),
    Text(String),
    Number(String),
    Bool(bool),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
    Null,
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(value),
            Json::Number(number) => Self::Number(number.to_string()),
            Json::String(text) => Self::Text(text),
            Json::Array(entries) => Self::List(entries.into_iter().map(Self::from).collect()),
            Json::Object(entries) => {
                Self::Table(entries.into_iter().map(|(key, value)| (key, value.into())).collect())
            }
        }
    }
}

/// Reads a document of any form, and keeps the order of each table.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

/// Declares the visitor's method for one type of scalar.
macro_rules! scalar {
    ($($method:ident($kind:ty)),+) => { $(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(Json::from(value).into())
        }
    )+ };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    scalar!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a value, a list or a table")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Value::Table)
    }
}

impl Value {
    /// The value of a table's key, unless that is missing or has none.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Table(entries) = self else { return None };
        entries
            .iter()
            .find(|(own, value)| own == key && *value != Self::Null)
            .map(|(_, value)| value)
    }

    /// The error for a value of the wrong type. The value itself is left out: it may be a secret.
    fn mismatch(&self, wanted: &str, example: &str) -> Error {
        let found = match self {
            Self::Loose(_) | Self::Text(_) => "text",
            Self::Number(_) => "a number",
            Self::Bool(_) => "true or false",
            Self::List(_) => "a list",
            Self::Table(_) => "a table",
            Self::Null => "nothing",
        };
        let hint = format!("write it as {example}");
        Error::invalid(format!("expected {wanted}, but found {found}"), hint)
    }

    pub fn text(&self) -> Result<&str> {
        match self {
            Self::Loose(text) | Self::Text(text) | Self::Number(text) if !text.contains('\0') => {
                Ok(text)
            }
            _ => Err(self.mismatch("one value without a NUL", "\"text\" or a number")),
        }
    }

    /// Text that is not blank, without the spaces around it.
    pub fn word(&self) -> Result<&str> {
        Some(self.text()?.trim())
            .filter(|word| !word.is_empty())
            .ok_or_else(|| Error::invalid("it is empty", "give a value, or leave the setting out"))
    }

    pub fn parse<T: FromStr<Err = Error>>(&self) -> Result<T> {
        self.text()?.parse()
    }

    pub fn bool(&self) -> Result<bool> {
        if let Self::Bool(value) = self {
            return Ok(*value);
        }
        match self.text().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.mismatch("true or false", "true or false")),
        }
    }

    /// Loose text that is JSON, as the list or table that it spells.
    pub fn structured(&self) -> Result<Self> {
        match self {
            Self::Loose(text) if text.trim_start().starts_with(['[', '{']) => {
                let hint = r#"write a list as ["a", "b"], and a table as {"a": "b"}"#;
                let invalid = |_| Error::invalid("it starts as JSON, but is not", hint);
                serde_json::from_str::<Json>(text).map(Self::from).map_err(invalid)
            }
            _ => Ok(self.clone()),
        }
    }

    /// The entries of a list. Loose text that is not JSON is one entry, or none if it is empty.
    pub fn list(&self) -> Result<Vec<Self>> {
        match self.structured()? {
            Self::List(entries) => Ok(entries),
            Self::Loose(text) if text.is_empty() => Ok(Vec::new()),
            loose @ Self::Loose(_) => Ok(vec![loose]),
            other => Err(other.mismatch("a list", r#"["one", "two"]"#)),
        }
    }

    /// A list whose entries never hold a comma, so that one may separate them.
    pub fn words(&self) -> Result<Vec<String>> {
        let mut words = Vec::new();
        for entry in self.list()? {
            if let Self::Loose(text) = &entry {
                let parts = text.split(',').map(str::trim);
                words.extend(parts.filter(|word| !word.is_empty()).map(String::from));
            } else {
                words.push(entry.text()?.trim().into());
            }
        }
        Ok(words)
    }

    /// A table, or on a command line `KEY=VALUE` entries.
    pub fn table(&self) -> Result<Vec<(String, Self)>> {
        let example = r#"{ KEY = "value" } in a file, and as KEY=VALUE or JSON elsewhere"#;
        let mismatch = || self.mismatch("a table", example);
        let pair = |entry| {
            let Self::Loose(text) = entry else { return Err(mismatch()) };
            let (key, value) = text.split_once('=').ok_or_else(mismatch)?;
            Ok((key.into(), Self::Text(value.into())))
        };
        match self.structured()? {
            Self::Table(entries) => Ok(entries),
            other => other.list().map_err(|_| mismatch())?.into_iter().map(pair).collect(),
        }
    }
}
