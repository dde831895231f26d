//! Sizes, durations and CPU shares, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Splits `1.5 GiB` into 1.5 and ` GiB`.
fn leading_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, &text[end..]))
}

/// A count of bytes. Units are binary however they are spelled, as Docker's are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (number, unit) = leading_number(text.trim())?;
            let unit = unit.trim().to_ascii_lowercase();
            let unit = unit.strip_suffix('b').unwrap_or(&unit);
            let power = [["", ""], ["k", "ki"], ["m", "mi"], ["g", "gi"], ["t", "ti"]]
                .iter()
                .position(|names| names.contains(&unit))?;
            let bytes = number * 1024f64.powi(power as i32);
            (bytes < 2f64.powi(62) && (bytes == 0.0 || bytes >= 1.0)).then_some(Self(bytes as u64))
        };
        parse().ok_or_else(|| {
            Error::invalid(format!("{text:?} is not a size"), "write a size such as 512m or 1.5g")
        })
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(GIB, "g"), (MIB, "m"), (1024, "k")];
        match units.into_iter().find(|(unit, _)| self.0 > 0 && self.0.is_multiple_of(*unit)) {
            Some((unit, suffix)) => write!(f, "{}{suffix}", self.0 / unit),
            None => write!(f, "{}", self.0),
        }
    }
}

/// A duration in milliseconds. A bare number is read as seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimeSpan(pub u64);

impl TimeSpan {
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds * 1000)
    }

    /// The span as a time limit. Zero stands for none.
    pub fn limit(self) -> Option<Duration> {
        (self.0 > 0).then(|| Duration::from_millis(self.0))
    }
}

const TIME_UNITS: [(u64, &[&str]); 6] = [
    (604_800_000, &["w", "week", "weeks"]),
    (86_400_000, &["d", "day", "days"]),
    (3_600_000, &["h", "hr", "hrs", "hour", "hours"]),
    (60_000, &["m", "min", "mins", "minute", "minutes"]),
    (1000, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms"]),
];

impl FromStr for TimeSpan {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut lower = text.trim().to_ascii_lowercase();
            if !lower.ends_with(|c: char| c.is_ascii_alphabetic()) && lower.parse::<f64>().is_ok() {
                lower.push('s');
            }
            let mut rest = lower.as_str();
            let mut millis = 0.0;
            loop {
                let (number, after) = leading_number(rest)?;
                let after = after.trim_start();
                let end = after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len());
                let (unit, after) = after.split_at(end);
                let (scale, _) = TIME_UNITS.iter().find(|(_, names)| names.contains(&unit))?;
                millis += number * *scale as f64;
                rest = after.trim_start();
                if rest.is_empty() {
                    // A century, so that adding it to a clock cannot overflow.
                    return (millis < 3.2e12).then_some(Self(millis.ceil() as u64));
                }
            }
        };
        parse().ok_or_else(|| {
            let hint = "write a duration such as 90s, 2m or 1h30m; 0 is no limit";
            Error::invalid(format!("{text:?} is not a duration"), hint)
        })
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match TIME_UNITS[1..].iter().find(|(unit, _)| self.0 > 0 && self.0.is_multiple_of(*unit)) {
            Some((unit, names)) => write!(f, "{}{}", self.0 / unit, names[0]),
            None => f.write_str("0"),
        }
    }
}

/// Thousandths of a CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpus(pub u32);

impl FromStr for Cpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Ok(cpus) = text.trim().parse::<f64>()
            && (cpus == 0.0 || (0.01..=100_000.0).contains(&cpus))
        {
            return Ok(Self((cpus * 1000.0).round() as u32));
        }
        let hint = "write a number from 0.01 up, such as 1.5; 0 is no limit";
        Err(Error::invalid(format!("{text:?} is not a number of CPUs"), hint))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", f64::from(self.0) / 1000.0)
    }
}
