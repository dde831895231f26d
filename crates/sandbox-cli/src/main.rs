//! The `sandbox` binary.

fn main() {
    let words: Vec<_> = std::env::args_os().collect();
    std::process::exit(sandbox_cli::main(&words).into());
}
