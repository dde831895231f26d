//! Links the binary at a fixed address on Linux.
//!
//! The loader would otherwise write 80,000 pointers into a megabyte of its pages at each start, which is a third of a
//! call's time. This is here and not among the compiler's flags, which `cargo install` does not take from a repository.

fn main() {
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");
    // For a static build, the flag would also undo `-static-pie`.
    if target("OS") == "linux" && !target("FEATURE").contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
