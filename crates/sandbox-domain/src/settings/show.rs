//! A setting's value as a user would write it. This is for people: no decision rests on it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::types::{
    CwdMount, Entrypoint, Group, Ids, ImageName, LayoutKind, Network, Privileges, Runtime,
    Toleration,
};
use super::units::{ByteSize, Cpus, TimeSpan};
use crate::build::Build;
use crate::compose::stored::Compose;
use crate::mounts::volumes::{ReadOnlyMount, Volume};
use crate::runtime::hardware::{Gpus, Platform};

pub trait Show {
    fn show(&self) -> String;
}

macro_rules! show_by_display {
    ($($kind:ty),+) => { $(impl Show for $kind { fn show(&self) -> String { self.to_string() } })+ };
}
show_by_display!(
    bool,
    u32,
    String,
    ByteSize,
    Cpus,
    TimeSpan,
    Runtime,
    Network,
    Entrypoint,
    Privileges,
    Build,
    ImageName,
    Volume,
    ReadOnlyMount,
    LayoutKind,
    Platform,
    Gpus,
    Ids,
    Group
);

impl<Settings: Default + PartialEq> Show for Compose<Settings> {
    fn show(&self) -> String {
        self.to_string()
    }
}

impl<T: Show> Show for Box<T> {
    fn show(&self) -> String {
        T::show(self)
    }
}

impl Show for PathBuf {
    fn show(&self) -> String {
        self.display().to_string()
    }
}

impl Show for CwdMount {
    fn show(&self) -> String {
        match self {
            Self::Off => "false".into(),
            Self::At(dir) => format!("true ({})", dir.display()),
        }
    }
}

impl Show for Toleration {
    fn show(&self) -> String {
        let part = |separator, part: &Option<String>| {
            part.as_ref().map(|part| format!("{separator}{part}")).unwrap_or_default()
        };
        format!("{}{}{}", self.key, part('=', &self.value), part(':', &self.effect))
    }
}

impl<T: Show> Show for BTreeSet<T> {
    fn show(&self) -> String {
        format!("{:?}", self.iter().map(Show::show).collect::<Vec<_>>())
    }
}

impl Show for Vec<String> {
    fn show(&self) -> String {
        format!("{self:?}")
    }
}

impl Show for BTreeMap<String, String> {
    fn show(&self) -> String {
        format!("{self:?}")
    }
}
