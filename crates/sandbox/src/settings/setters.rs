//! A method of [`Settings`] for each row of the table of settings, so that a misspelled key does not compile.

use std::path::Path;
use std::time::Duration;

use sandbox_domain::Error;

use super::Settings;

/// Declares the method for one row. The shape of the row's flag decides the argument's type.
#[rustfmt::skip]
macro_rules! setter {
    // These have methods of their own.
    (runtime $row:tt) => {};
    (image $row:tt) => {};
    (env $row:tt) => {};
    ($key:ident ($topic:expr, $shape:ident $(($name:tt))?, $default:literal, $help:literal)) => {
        setter!(@typed $key $key $shape $($name)?, concat!($help, ". The default is `", $default, "`."));
    };
    (@typed pids $key:ident One "N", $doc:expr) => { setter!(@method $key, $doc, u32, set_to_string); };
    (@typed cpus $key:ident One "N", $doc:expr) => { setter!(@method $key, $doc, f64, set_to_string); };
    (@typed $_:ident $key:ident Switch, $doc:expr) => { setter!(@method $key, $doc, bool, set_to_string); };
    (@typed $_:ident $key:ident One "DURATION", $doc:expr) => { setter!(@method $key, $doc, Duration, set_duration); };
    (@typed $_:ident $key:ident One "DIR", $doc:expr) => { setter!(@method $key, $doc, impl AsRef<Path>, set_path); };
    (@typed $_:ident $key:ident One "FILE", $doc:expr) => { setter!(@method $key, $doc, impl AsRef<Path>, set_path); };
    (@typed $_:ident $key:ident One "PROGRAM", $doc:expr) => { setter!(@method $key, $doc, impl AsRef<Path>, set_path); };
    (@typed $_:ident $key:ident One $name:tt, $doc:expr) => { setter!(@method $key, $doc, impl Into<String>, set); };
    (@typed $_:ident $key:ident Many $name:tt, $doc:expr) => {
        setter!(@method $key, concat!($doc, " Each entry is `", $name, "`."), impl IntoIterator<Item = impl Into<String>>, set_list);
    };
    (@method $key:ident, $doc:expr, $argument:ty, $set:ident) => {
        #[doc = $doc]
        pub fn $key(self, value: $argument) -> Self {
            self.$set(stringify!($key), value)
        }
    };
}

impl Settings {
    sandbox_domain::each_setting!(setter);

    fn set_to_string(self, key: &str, value: impl ToString) -> Self {
        self.set(key, value.to_string())
    }

    fn set_duration(self, key: &str, value: Duration) -> Self {
        // It is rounded up, since 0 means no limit.
        self.set(key, format!("{}ms", value.as_nanos().div_ceil(1_000_000)))
    }

    fn set_path(self, key: &str, path: impl AsRef<Path>) -> Self {
        let Some(text) = path.as_ref().to_str() else {
            let error = Error::invalid(format!("{key}: the path is not UTF-8"), "rename it");
            return Self { error: Some(error), ..self };
        };
        self.set(key, text)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn each_type_of_argument_gives_what_its_flag_would() {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings::new().state_dir(dir.path()).memory("1g").pids(64).cpus(0.5);
        let settings = settings
            .persistent(false)
            .idle_timeout(Duration::from_nanos(1))
            .volumes(["/usr:/u:ro"]);
        let manager = settings.manager().unwrap();
        let shown = manager.task.context().choices.given.display_values();
        let wanted = [
            ("cpus", "0.5"),
            ("idle_timeout", "1ms"),
            ("memory", "1g"),
            ("persistent", "false"),
            ("pids", "64"),
            ("volumes", r#"["/usr:/u:ro"]"#),
        ];
        assert_eq!(shown, wanted.map(|(key, value)| (key, value.into())).into());
        let refusal = settings.env_file(OsStr::from_bytes(b"\xff")).manager().unwrap_err();
        assert_eq!(refusal.message(), "env_file: the path is not UTF-8");
    }
}
