//! A size, a time or a number of CPUs that is accepted is shown in a form that means the same.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use sandbox_domain::settings::units::{ByteSize, Cpus, TimeSpan};

libfuzzer_sys::fuzz_target!(|text: &str| {
    check::<ByteSize>(text);
    check::<TimeSpan>(text);
    check::<Cpus>(text);
});

fn check<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}
