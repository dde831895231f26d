//! A set of rules that is cheap to clone. A task may have thousands, and each call derives many policies from them.

use std::collections::{BTreeSet, btree_set};
use std::ops::{Deref, DerefMut, Sub};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A `BTreeSet` that its clones share until one of them changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleSet<T: Eq>(Arc<BTreeSet<T>>);

impl<T: Ord + Clone> RuleSet<T> {
    /// Adds the rules of `more`.
    pub fn add(&mut self, more: Self) {
        if self.is_empty() {
            *self = more;
        } else if !more.is_empty() && *self != more {
            self.extend(more.iter().cloned());
        }
    }
}

impl<T: Eq> Default for RuleSet<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Eq> Deref for RuleSet<T> {
    type Target = BTreeSet<T>;

    fn deref(&self) -> &BTreeSet<T> {
        &self.0
    }
}

impl<T: Eq + Clone> DerefMut for RuleSet<T> {
    fn deref_mut(&mut self) -> &mut BTreeSet<T> {
        Arc::make_mut(&mut self.0)
    }
}

impl<T: Ord + Clone> Sub for &RuleSet<T> {
    type Output = RuleSet<T>;

    fn sub(self, other: Self) -> RuleSet<T> {
        if other.is_empty() {
            self.clone()
        } else if self == other {
            RuleSet::default()
        } else {
            self.difference(other).cloned().collect()
        }
    }
}

impl<T: Ord> FromIterator<T> for RuleSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(rules: I) -> Self {
        Self(Arc::new(rules.into_iter().collect()))
    }
}

impl<T: Ord, const N: usize> From<[T; N]> for RuleSet<T> {
    fn from(rules: [T; N]) -> Self {
        rules.into_iter().collect()
    }
}

impl<'a, T: Eq> IntoIterator for &'a RuleSet<T> {
    type Item = &'a T;
    type IntoIter = btree_set::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: Eq + Serialize> Serialize for RuleSet<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self)
    }
}

impl<'de, T: Ord + Deserialize<'de>> Deserialize<'de> for RuleSet<T> {
    /// They are stored in order, so building the set from a list compares each only with its neighbour.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().collect())
    }
}
