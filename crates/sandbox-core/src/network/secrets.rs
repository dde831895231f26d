//! Where a call gets the values of secrets: from its variables, or from their commands.

use std::collections::BTreeMap;
use std::path::Path;

use sandbox_domain::Result;
use sandbox_domain::network::placeholders::check_value;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::secret_commands;
use sandbox_domain::ports::PathChecks;

use crate::context::Context;

/// Secrets' values, by name.
pub type Values = BTreeMap<String, String>;

/// The values that this call's variables have for those secrets of `policy` that have no command. A bad one is an error.
pub async fn from_variables(context: &Context, policy: &Policy) -> Result<Values> {
    let names = policy.secrets.iter().map(|secret| secret.name.clone());
    let names = names.filter(|name| policy.secret_commands.iter().all(|it| it.name != *name));
    let mut values = Values::new();
    for (name, value) in (context.call.look_up)(names.collect()).await? {
        check_value(name.as_str(), value.expose())?;
        values.insert(name.as_str().into(), value.expose().into());
    }
    Ok(values)
}

/// Runs the commands that `after` uses and `before` did not, so that a bad one is refused before it is stored.
pub async fn from_new_commands(
    context: &Context,
    before: &Policy,
    after: &Policy,
) -> Result<Values> {
    let mut values = Values::new();
    let Some(gates) = &context.gates else { return Ok(values) };
    for command in after.commands_in_use() {
        if before.commands_in_use().all(|old| old != command) {
            let value = gates.run_command(command, &environment(context)).await?;
            values.insert(command.name.as_str().into(), value);
        }
    }
    Ok(values)
}

/// The variables for a secret's command. They lead it to no program that a sandbox could have written.
pub fn environment(context: &Context) -> Vec<(String, String)> {
    let is_safe = |dir: &Path| {
        let is_written = |real: std::path::PathBuf| context.could_be_written(&real.join("program"));
        context.resolve_path(dir).and_then(is_written) == Ok(false)
    };
    secret_commands::environment(&context.call.caller, is_safe)
}
