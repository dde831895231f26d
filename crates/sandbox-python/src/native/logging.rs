//! The library's `tracing` events, as records for Python's `logging`.
//!
//! An event only goes into a queue, from which a thread of Python's takes it. So no other thread ever needs the
//! GIL for it, which could hang or crash one while the interpreter exits or forks.

use std::fmt::Debug;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use pyo3::prelude::*;
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use super::runtime::Runtime;

/// Each level with its number in Python, the most verbose first. Python has no name for 5.
const LEVELS: [(Level, i64); 5] = [
    (Level::TRACE, 5),
    (Level::DEBUG, 10),
    (Level::INFO, 20),
    (Level::WARN, 30),
    (Level::ERROR, 40),
];

/// The `logging.Logger` whose level counts.
static LOGGER: OnceLock<Py<PyAny>> = OnceLock::new();
/// The logger's level when the last call started.
static THRESHOLD: AtomicI64 = AtomicI64::new(i64::MAX);

/// Names the logger whose level counts. A second call changes nothing.
#[pyfunction]
pub fn set_logger(logger: Py<PyAny>) {
    LOGGER.get_or_init(|| logger);
}

/// Takes the queued records, each as JSON, and the count of those that were dropped.
#[pyfunction]
pub fn take_log_records() -> (Vec<String>, u64) {
    let (records, dropped) =
        Runtime::existing().map(|runtime| runtime.log.take()).unwrap_or_default();
    (records.iter().map(Value::to_string).collect(), dropped)
}

/// Makes `tracing` follow the logger's level, so that an event below it costs one comparison.
pub fn sync_level(python: Python<'_>) -> PyResult<()> {
    static INSTALL: Once = Once::new();
    let Some(logger) = LOGGER.get() else { return Ok(()) };
    let threshold = effective_level(logger.bind(python).clone())?;
    if THRESHOLD.swap(threshold, Relaxed) != threshold {
        // Not on import, since the `sandbox` command has a subscriber of its own. If it ran first, that one stays.
        INSTALL.call_once(|| {
            _ = tracing::subscriber::set_global_default(Registry::default().with(ToQueue))
        });
        tracing::callsite::rebuild_interest_cache();
    }
    Ok(())
}

/// As `Logger.getEffectiveLevel`, but it runs no Python code, in which an exiting interpreter would end a daemon thread.
fn effective_level(mut logger: Bound<'_, PyAny>) -> PyResult<i64> {
    while !logger.is_none() {
        let level = logger.getattr("level")?.extract()?;
        if level != 0 {
            return Ok(level);
        }
        logger = logger.getattr("parent")?;
    }
    Ok(0)
}

/// The most verbose level that the logger takes.
fn max_level() -> LevelFilter {
    let threshold = THRESHOLD.load(Relaxed);
    LEVELS.iter().find(|(_, number)| *number >= threshold).map(|(level, _)| *level).into()
}

/// Whether it is from one of our crates. bollard's own log has whole requests, and with them the values of `env`.
fn is_ours(metadata: &Metadata<'_>) -> bool {
    metadata.target().starts_with("sandbox") || metadata.target().starts_with("runtime")
}

/// The fields of a span or an event.
#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }
}

/// The layer that queues each event, with the names and the fields of its spans.
struct ToQueue;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ToQueue {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_ours(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        is_ours(metadata) && *metadata.level() <= max_level()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(max_level())
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        span.extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        if let Some(fields) = span.extensions_mut().get_mut::<Fields>() {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let Some(runtime) = Runtime::existing() else { return };
        let mut spans = Vec::new();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            spans.push(json!([
                span.name(),
                span.extensions().get::<Fields>().map(|fields| &fields.0)
            ]));
        }
        let mut fields = Fields::default();
        event.record(&mut fields);
        let metadata = event.metadata();
        let level = LEVELS.iter().find(|(level, _)| level == metadata.level());
        runtime.log.push(json!({
            "level": level.map(|(_, number)| number),
            "time": SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            "file": metadata.file().unwrap_or_default(),
            "line": metadata.line().unwrap_or_default(),
            "spans": spans,
            "fields": fields.0,
        }));
    }
}
