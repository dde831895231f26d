//! How a port tells of work that takes long.

use std::sync::Arc;

use crate::Progress;

pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;
