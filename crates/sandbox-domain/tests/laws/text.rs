//! Variables, sizes and other text.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::subsequence;
use sandbox_domain::mounts::volumes::Volume;
use sandbox_domain::printable;
use sandbox_domain::settings::environment::{EnvName, Forwarding, Variables};
use sandbox_domain::settings::units::{ByteSize, Cpus, MIB, TimeSpan};

use crate::seeded;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_named_variables_pass_and_a_blocked_one_only_on_purpose(lists in [(); 3].map(|()| subsequence(NAMES.to_vec(), 0..5))) {
        let [forward, passthrough, blocked] = lists.map(|names| names.iter().map(|name| name.parse().unwrap()).collect::<BTreeSet<EnvName>>());
        let forwarding = Forwarding { forward, passthrough, blocked };
        let all: Variables = NAMES.iter().map(|name| (name.parse().unwrap(), "v".parse().unwrap())).collect();
        let passed = forwarding.names();
        let refused = forwarding.passthrough.iter().filter(|name| !passed.contains(*name));
        prop_assert!(forwarding.refused().eq(refused));
        for name in all.keys() {
            let harmless = NAMES[..3].contains(&name.as_str()) && !forwarding.blocked.contains(name);
            prop_assert_eq!(passed.contains(name), forwarding.forward.contains(name) || (forwarding.passthrough.contains(name) && harmless));
        }
    }

    #[test]
    fn sizes_and_durations_read_back_as_they_are_shown(number in 0..1u64 << 40) {
        prop_assert_eq!(ByteSize(number).to_string().parse(), Ok(ByteSize(number)));
        prop_assert_eq!(TimeSpan(number).to_string().parse(), Ok(TimeSpan(number)));
    }

    #[test]
    fn no_text_panics_a_parser_or_reaches_a_terminal_as_a_control(text in "[0-9a-z.:/,~ \\-\\x00\\x1b\\né]{0,12}") {
        let errors = [text.parse::<ByteSize>().err(), text.parse::<TimeSpan>().err(), text.parse::<Cpus>().err(), text.parse::<EnvName>().err(), Volume::parse(&text, |path| Ok(path.into())).err()];
        for shown in errors.iter().flatten().map(|error| error.to_string()).chain([printable(&text, false)]) {
            prop_assert!(!shown.contains(['\x1b', '\0']));
        }
    }
}

/// Three harmless names, and then some that are built into the blocklist.
const NAMES: [&str; 9] = [
    "DATABASE_URL",
    "AWS_REGION",
    "GITHUB_SHA",
    "OPENAI_API_KEY",
    "ANTHROPIC_BASE_URL",
    "AWS_SECRET_ACCESS_KEY",
    "GH_TOKEN",
    "SLACK_BOT_TOKEN",
    "openai_api_key",
];

#[test]
fn ordinary_spellings_mean_what_they_do_to_docker() {
    for text in ["512m", "512M", "512 MB", "0.5 GiB", "512Mi", "536870912", "524288k"] {
        assert_eq!(text.parse(), Ok(ByteSize(512 * MIB)), "{text}");
    }
    for text in ["90", "90s", "1.5m", "1m30s", "1 min 30 sec", "90000ms"] {
        assert_eq!(text.parse(), Ok(TimeSpan::seconds(90)), "{text}");
    }
    for text in ["", "-1", "1,5", "1e3", "1m30", "nan", "5 parsecs"] {
        assert!(text.parse::<TimeSpan>().is_err() && text.parse::<ByteSize>().is_err(), "{text}");
    }
}

#[test]
fn a_name_is_any_text_of_up_to_a_kibibyte() {
    let parse = |text: &str| {
        text.parse::<sandbox_domain::state::identity::Name>().map(|name| name.as_str().to_owned())
    };
    assert_eq!(parse(&"é".repeat(512)), Ok("é".repeat(512)));
    assert!(
        ["", "a\0", &"a".repeat(1025), &"a".repeat(2000)].iter().all(|text| parse(text).is_err())
    );
}

#[test]
fn a_line_end_reaches_a_terminal_only_where_lines_are_wanted() {
    assert_eq!(printable("a\nb é", true), "a\nb é");
    assert!(
        !printable("a\nb", false).contains('\n')
            && !printable("\x1b\r", true).contains(['\x1b', '\r'])
    );
}
