//! The library's log on stderr: its warnings, or with `--verbose` each of its steps.

use std::time::Instant;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::console::Console;

/// Starts each line with the seconds since an instant.
struct Elapsed(Instant);

impl FormatTime for Elapsed {
    fn format_time(&self, line: &mut Writer<'_>) -> std::fmt::Result {
        write!(line, "{:7.3}s", self.0.elapsed().as_secs_f64())
    }
}

/// Installs the process's logger. Without `--verbose` or `SANDBOX_LOG`, a span or a debug event costs one comparison.
pub fn start(console: &Console) {
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
    let own_filter = std::env::var("SANDBOX_LOG").ok();
    if console.verbose || own_filter.is_some() {
        let filter = own_filter.as_deref().unwrap_or("sandbox=debug,runtime=debug");
        logger
            // bollard's own log has whole requests, and with them the values of `env`.
            .with_env_filter(EnvFilter::new(format!("{filter},bollard=warn,rmcp=warn")))
            .with_timer(Elapsed(Instant::now()))
            // A filter names targets, so only someone who writes one needs to see them.
            .with_target(own_filter.is_some())
            .init();
    } else if !console.quiet {
        logger.without_time().with_target(false).with_max_level(LevelFilter::WARN).init();
    }
}
