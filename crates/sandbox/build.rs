//! Builds the guest as a static program, for `include_bytes!`.
//!
//! The guest is a library, because `cargo install --git` allows a repository only one binary. This
//! script wraps it in a one-line crate and builds that with a cargo of its own.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = build() {
        println!("cargo::error=cannot build the guest: {error}");
    }
}

fn build() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let guest = env::var("DEP_SANDBOX_GUEST_SOURCE")?;
    let protocol = env::var("DEP_SANDBOX_PROTOCOL_SOURCE")?;
    let fs_crate = env::var("DEP_SANDBOX_FS_SOURCE")?;
    let lock = Path::new(&env::var("CARGO_MANIFEST_DIR")?)
        .ancestors()
        .map(|dir| dir.join("Cargo.lock"))
        .find(|lock| lock.exists());
    for source in [&guest, &protocol, &fs_crate] {
        println!("cargo::rerun-if-changed={source}/src");
        println!("cargo::rerun-if-changed={source}/Cargo.toml");
    }
    lock.iter().for_each(|lock| println!("cargo::rerun-if-changed={}", lock.display()));
    if env::var_os("DOCS_RS").is_some() {
        return embed(&out, &[]);
    }

    // For a build whose linker cannot make a static program, as that of the manylinux wheel.
    println!("cargo::rerun-if-env-changed=PREBUILT_SANDBOX_GUEST");
    if let Some(prebuilt) = env::var_os("PREBUILT_SANDBOX_GUEST") {
        println!("cargo::rerun-if-changed={}", prebuilt.display());
        return embed(&out, &fs::read(prebuilt)?);
    }

    // Shared by all profiles, so that clippy, the tests and a release build it once between them.
    let target_dir = out.ancestors().find(|dir| dir.join("CACHEDIR.TAG").exists());
    let shim = target_dir.unwrap_or(&out).join("sandbox-guest");
    fs::create_dir_all(shim.join("src"))?;
    let build_lock = fs::File::create(shim.join("build.lock"))?;
    build_lock.lock()?;
    let main = "fn main() -> std::process::ExitCode { sandbox_guest::main() }\n";
    write_if_changed(&shim.join("src/main.rs"), main)?;
    write_if_changed(&shim.join("Cargo.toml"), &manifest(&guest, &protocol, &fs_crate))?;
    if let Some(lock) = lock {
        fs::copy(lock, shim.join("Cargo.lock"))?;
    }

    let (target, flags) = target()?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(&shim);
    cargo.args(["build", "--release", "--target", &target, "--target-dir", "target"]);
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("CARGO_PROFILE_") {
            cargo.env_remove(name);
        }
    }
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_BUILD_DIR");
    // The outer build has fetched every crate that this one needs, unless its target is not Linux.
    cargo.env("CARGO_NET_OFFLINE", "true");
    if !cargo.status()?.success() && !cargo.env_remove("CARGO_NET_OFFLINE").status()?.success() {
        return Err("cargo failed; a static build needs the C library's static archive (Debian: libc6-dev, Fedora: glibc-static) or a musl target".into());
    }
    embed(&out, &fs::read(shim.join("target").join(target).join("release/guest"))?)
}

/// Hands the crate the guest's program, and a hash of it.
fn embed(out: &Path, program: &[u8]) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    hasher.write(program);
    println!("cargo::rustc-env=SANDBOX_GUEST_ID={:016x}", hasher.finish());
    Ok(fs::write(out.join("guest"), program)?)
}

fn manifest(guest: &str, protocol: &str, fs_crate: &str) -> String {
    format!(
        r#"[package]
name = "guest"
edition = "2024"

[workspace]

[dependencies]
sandbox-guest = {{ path = {guest:?} }}

[patch.crates-io]
sandbox-fs = {{ path = {fs_crate:?} }}
sandbox-protocol = {{ path = {protocol:?} }}

[profile.release]
lto = true
codegen-units = 1
panic = "abort"
strip = true
"#
    )
}

/// The guest's target and rustc's flags: musl if it is installed, since rust-lld links that on any host, or else the host's glibc.
fn target() -> Result<(String, Vec<&'static str>)> {
    let musl = format!("{}-unknown-linux-musl", env::var("CARGO_CFG_TARGET_ARCH")?);
    let libraries = Command::new(env::var("RUSTC")?)
        .args(["--print", "target-libdir", "--target", &musl])
        .output()?;
    let flags = vec!["-Ctarget-feature=+crt-static"];
    if Path::new(String::from_utf8(libraries.stdout)?.trim()).is_dir() {
        Ok((musl, [flags, vec!["-Clinker=rust-lld"]].concat()))
    } else if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        Ok((env::var("TARGET")?, flags))
    } else {
        Err(format!("it runs on Linux, so run: rustup target add {musl}").into())
    }
}

/// Writes a file unless it has this content already, so that cargo does not rebuild.
fn write_if_changed(path: &Path, content: &str) -> Result<()> {
    if fs::read_to_string(path).ok().as_deref() != Some(content) {
        fs::write(path, content)?;
    }
    Ok(())
}
