//! PAX records, which hold what does not fit into a header block. Each is `LENGTH KEY=VALUE\n`.

use std::io;
use std::str::FromStr;

use super::invalid;
use sandbox_protocol::snapshots::{Attributes, Time};

const ATTRIBUTE: &[u8] = b"SCHILY.xattr.";
const NANOS_PER_SECOND: u32 = 1_000_000_000;

/// Keys and values in the archive's order. A key may repeat.
#[derive(Default)]
pub struct Records(pub Vec<(Vec<u8>, Vec<u8>)>);

fn malformed() -> io::Error {
    invalid("a PAX record is malformed")
}

pub fn number<T: FromStr>(text: &[u8]) -> io::Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)
}

fn split_at_byte(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let index = bytes.iter().position(|byte| *byte == separator)?;
    Some((&bytes[..index], &bytes[index + 1..]))
}

impl Records {
    pub fn parse(mut bytes: &[u8]) -> io::Result<Self> {
        let mut records = Vec::new();
        while !bytes.is_empty() {
            let (digits, _) = split_at_byte(bytes, b' ').ok_or_else(malformed)?;
            let (record, rest) = bytes.split_at_checked(number(digits)?).ok_or_else(malformed)?;
            let pair = record.get(digits.len() + 1..).and_then(|pair| pair.strip_suffix(b"\n"));
            let (key, value) =
                pair.and_then(|pair| split_at_byte(pair, b'=')).ok_or_else(malformed)?;
            records.push((key.into(), value.into()));
            bytes = rest;
        }
        Ok(Self(records))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (key, value) in &self.0 {
            // The length counts its own digits.
            let rest = key.len() + value.len() + " =\n".len();
            let digits = |length: usize| length.to_string().len();
            let length = rest + digits(rest + digits(rest));
            bytes.extend([length.to_string().as_bytes(), b" ", key, b"=", value, b"\n"].concat());
        }
        bytes
    }

    pub fn add(&mut self, key: &str, value: impl Into<Vec<u8>>) {
        self.0.push((key.into(), value.into()));
    }

    /// The last value of `key`. An empty one counts as none.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        let (_, value) = self.0.iter().rfind(|(own, _)| own == key.as_bytes())?;
        (!value.is_empty()).then_some(value)
    }

    pub fn number(&self, key: &str) -> io::Result<Option<u64>> {
        self.get(key).map(number).transpose()
    }

    pub fn modified(&self) -> io::Result<Option<Time>> {
        let Some(text) = self.get("mtime") else { return Ok(None) };
        let (seconds, fraction) = split_at_byte(text, b'.').unwrap_or((text, b""));
        let nanos: Vec<u8> = fraction.iter().chain(&[b'0'; 9]).take(9).copied().collect();
        let time = (number(seconds)?, number(&nanos)?);
        Ok(Some(if text.starts_with(b"-") { across_zero(time, -1) } else { time }))
    }

    pub fn add_modified(&mut self, time: Time) {
        let (sign, (seconds, nanos)) =
            if time.0 < 0 { ("-", across_zero(time, 1)) } else { ("", time) };
        self.add("mtime", format!("{sign}{}.{nanos:09}", seconds.unsigned_abs()));
    }

    pub fn attributes(&self) -> Attributes {
        let named = |(key, value): &(Vec<u8>, Vec<u8>)| {
            let name = replaced(key.strip_prefix(ATTRIBUTE)?, b"%3D", b"=");
            Some((replaced(&name, b"%25", b"%"), value.clone()))
        };
        let mut attributes: Attributes = self.0.iter().filter_map(named).collect();
        attributes.sort();
        attributes
    }

    /// Adds an extended attribute. A key cannot have `=`, so that is escaped as GNU tar does.
    pub fn add_attribute(&mut self, name: &[u8], value: &[u8]) {
        let name = replaced(&replaced(name, b"%", b"%25"), b"=", b"%3D");
        self.0.push(([ATTRIBUTE, &name].concat(), value.into()));
    }
}

/// Converts a time before 1970 between decimals, which count backwards, and nanoseconds, which count forwards.
fn across_zero((seconds, nanos): Time, step: i64) -> Time {
    if nanos == 0 { (seconds, 0) } else { (seconds.saturating_add(step), NANOS_PER_SECOND - nanos) }
}

fn replaced(mut bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut result = Vec::new();
    loop {
        if let Some(rest) = bytes.strip_prefix(from) {
            result.extend(to);
            bytes = rest;
        } else if let Some(byte) = bytes.split_off_first() {
            result.push(*byte);
        } else {
            return result;
        }
    }
}
