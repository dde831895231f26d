//! Reading `extra_args` for the few flags that a plan must know of.

use sandbox_domain::runtime::capabilities::RawFlags;

pub fn read(flags: &[String]) -> RawFlags {
    let mut found = RawFlags::default();
    let mut words = flags.iter();
    while let Some(word) = words.next() {
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None if !word.starts_with("--") && word.len() > 2 => word
                .split_at_checked(2)
                .map_or((word.as_str(), None), |(name, value)| (name, Some(value))),
            None => (word.as_str(), None),
        };
        let mut argument = || value.map(String::from).or_else(|| words.next().cloned());
        match name {
            "--read-only" => {
                found.read_only_root = value.is_none_or(|value| value.starts_with(['t', 'T', '1']));
            }
            "--user" | "-u" => found.user = argument(),
            "--hostname" | "-h" => found.hostname = argument(),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_read_in_each_of_its_spellings_and_the_last_counts() {
        let read = |line: &str| read(&line.split(' ').map(String::from).collect::<Vec<_>>());
        for line in
            ["--user 1:2", "--user=1:2", "-u 1:2", "-u1:2", "-u=1:2", "-u 0 --init --user 1:2"]
        {
            assert_eq!(read(line).user.as_deref(), Some("1:2"), "{line}");
        }
        assert!(read("--read-only --init").read_only_root);
        assert_eq!(read("--read-only --read-only=false --userns=host -e=-u"), RawFlags::default());
    }
}
