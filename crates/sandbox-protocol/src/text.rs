//! Bytes that are usually, but not always, UTF-8.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Written as a JSON string where that is exact, and as an array of numbers otherwise.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(pub Vec<u8>);

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(&self.0) {
            Ok(text) => text.serialize(serializer),
            Err(_) => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Form {
            Utf8(String),
            Raw(Vec<u8>),
        }
        Ok(match Form::deserialize(deserializer)? {
            Form::Utf8(text) => Text(text.into_bytes()),
            Form::Raw(bytes) => Text(bytes),
        })
    }
}
