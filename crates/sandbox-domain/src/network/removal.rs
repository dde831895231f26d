//! Which of a task's rules a word of `net rm` names.

use super::hostnames::excerpt;
use super::policy::Policy;
use super::rules::{Rule, SecretUse};
use crate::{Error, ErrorKind};

/// `policy` without what `word` names, or `None` if it names nothing there.
///
/// A host takes every rule and secret that has just that host. Only its own text takes a rule that forbids something.
pub fn without(policy: &Policy, word: &str) -> Option<Policy> {
    let (word, mut left) = (word.trim(), policy.clone());
    match word.parse::<Rule>() {
        Ok(Rule::Web(host)) => {
            left.allow.retain(|rule| rule.pattern() != Some(&host));
            let without_host = |mut secret: SecretUse| {
                secret.hosts.remove(&host);
                (!secret.hosts.is_empty()).then_some(secret)
            };
            left.secrets = left.secrets.into_iter().filter_map(without_host).collect();
        }
        Ok(Rule::Port(host, port)) => left.allow.retain(|rule| {
            !matches!(rule, Rule::Port(own, at) | Rule::Redirected(own, at, _) if (own, *at) == (&host, port))
        }),
        Ok(rule) => drop(left.allow.remove(&rule)),
        Err(_) => {}
    }
    left.secrets.retain(|it| it.name.as_str() != word && word.parse().as_ref() != Ok(it));
    left.secret_commands.retain(|it| it.name.as_str() != word);
    left.allow_private.retain(|it| word.parse().as_ref() != Ok(it));
    left.allow_requests.retain(|it| word.parse().as_ref() != Ok(it));
    (left != *policy).then_some(left)
}

pub fn not_found(word: &str) -> Error {
    let message = format!("the task has no rule for {:?}", excerpt(word));
    let hint = "name a host, a secret or a whole rule as it is listed; {rules} replaces `deny`";
    Error::new(ErrorKind::NotFound, message, hint)
}
