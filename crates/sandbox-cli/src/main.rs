//! The `sandbox` binary.

fn main() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_lookups();
    let words: Vec<_> = std::env::args_os().collect();
    std::process::exit(sandbox_cli::main(&words).into());
}

/// Keeps a static glibc from loading the modules that `/etc/nsswitch.conf` names. They are built for the machine's own
/// glibc, and can crash in another. Files and DNS are built in.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_lookups() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both strings end in a NUL and are static, and no other thread has started.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
