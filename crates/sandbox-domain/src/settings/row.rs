//! What a row of the table says of its setting, beside the type and the default.

/// What a setting belongs to: the sandbox, the task or one call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    /// It is fixed for a sandbox's life, inherited when left out, and drift when it differs.
    Creation,
    /// It says where a task is kept, and how it is looked after.
    Task,
    /// Each call may have its own.
    Call,
}

/// How a setting is written as a flag.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    /// Alone it means true, and it takes `=false`.
    Switch,
    /// It takes one value, which `--help` calls this.
    One(&'static str),
    /// As `One`, and it may be repeated.
    Many(&'static str),
    NoFlag,
}

/// What sets a setting apart from the others of its scope.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tag {
    /// Its value may hold a secret, and is never shown.
    Sensitive,
    /// It says how to create or reach a sandbox, not what that is like.
    NeverDrift,
    /// Any sandbox on the same engine needs it, so a helper sandbox gets it too.
    ReachesEngine,
    /// It means nothing but on a cluster.
    Cluster,
}

/// Where `--help` lists a setting, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Common,
    Files,
    Network,
    Variables,
    Limits,
    Lifecycle,
    Engine,
    Kubernetes,
}

/// How a setting is written and documented.
#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub topic: Topic,
    pub shape: Shape,
    /// The default, in words.
    pub default: &'static str,
    pub help: &'static str,
    /// Its key under `terminal:` in Hermes Agent's file, or nothing.
    pub hermes: &'static str,
    pub tags: &'static [Tag],
}

impl Row {
    pub(super) const fn new(
        topic: Topic,
        shape: Shape,
        default: &'static str,
        help: &'static str,
    ) -> Self {
        Self { topic, shape, default, help, hermes: "", tags: &[] }
    }

    pub(super) const fn hermes(self, hermes: &'static str) -> Self {
        Self { hermes, ..self }
    }

    pub(super) const fn tags(self, tags: &'static [Tag]) -> Self {
        Self { tags, ..self }
    }
}
