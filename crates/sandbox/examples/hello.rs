//! Opens a sandbox and runs two commands: `cargo run --example hello -- IMAGE`.

use sandbox::{Runtime, Settings};

#[tokio::main]
async fn main() -> sandbox::Result<()> {
    let image = std::env::args().nth(1).unwrap_or("debian:stable-slim".into());
    let sandbox = Settings::new()
        .runtime(Runtime::Api) // or Runtime::Cli, or Runtime::Kube
        .image(image)
        .open_private()
        .await?;
    sandbox.exec("cd /tmp && export WHO=world").await?;
    let output = sandbox.exec("echo hello $WHO from $PWD").await?;
    print!("{}", String::from_utf8_lossy(output.stdout()));
    sandbox.close().await
}
