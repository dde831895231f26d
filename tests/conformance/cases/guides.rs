//! The `sh` blocks of the guides, run as they stand but for the image, and the README's transcript. The Python suites run the other guides.

use super::agents::Laptop;
use crate::lab::lab;
use crate::world::World;

crate::cases![
    the_transcript_in_the_readme_is_real: HostPaths & Kernel,
    the_guide_to_a_laptop_works: HostPaths & Kernel,
    the_guide_to_an_mcp_client_works: Images & HostPaths & Kernel,
    the_guide_to_a_cluster_works: Kube,
];

/// Stands in for `claude mcp add`: it starts the server as a client would, and lists its tools.
const CLIENT: &str = r#"claude() {
    shift 4
    coproc "$@"
    echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"guide","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/list"}' >&"${COPROC[1]}"
    head -n 2 <&"${COPROC[0]}" >../tools
    kill "$COPROC_PID"
}"#;

/// Reads a file of today's docs, or of the release's that `cargo xtask compat` names.
fn page(name: &str) -> String {
    let today = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");
    let docs = std::env::var("SANDBOX_TEST_DOCS").unwrap_or(today.into());
    std::fs::read_to_string(format!("{docs}/{name}")).unwrap()
}

fn blocks_of(guide: &str) -> String {
    let page = page(&format!("guides/{guide}.md"));
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

fn commands_of(w: &World, guide: &str) -> String {
    ["SANDBOX_IMAGE", "SANDBOX_NETWORK"].into_iter().for_each(|name| w.unset(name));
    format!("set -ex\n{}", blocks_of(guide).replace("python:3.12", &w.image("debian")))
}

fn the_transcript_in_the_readme_is_real(w: &World) {
    let laptop = Laptop::new(w);
    w.set("SANDBOX_ALLOW", &laptop.rule);
    w.write("add.py", "def add(a, b):\n    return a - b\n");
    let readme = include_str!("../../../README.md");
    let transcript = readme.split_once("```console\n$ ").unwrap().1.split_once("```").unwrap().0;
    // What a machine cannot enforce, and what stays behind of the user's files, differs from one to the next.
    let is_a_notice = |line: &&str| {
        let kind = line.strip_prefix("sandbox: ").and_then(|rest| rest.split_once(": "));
        kind.is_some_and(|(kind, _)| !kind.contains(' '))
    };
    let here = w.host("pwd -P").ok();
    for step in transcript.split("\n$ ") {
        let (command, shown) = step.split_once('\n').unwrap();
        let said = laptop.host(w, &format!("{command} 2>&1")).ok().replace(&here, "/src/app");
        let said: Vec<_> = said.lines().filter(|line| !is_a_notice(line)).collect();
        assert_eq!(said.join("\n"), shown.trim_end());
    }
    assert!(w.host("cat add.py").ok().ends_with("a + b"));
}

fn the_guide_to_a_laptop_works(w: &World) {
    let laptop = Laptop::new(w);
    w.set("SANDBOX_ALLOW", &laptop.rule);
    // With no terminal, the agent takes its prompt from stdin.
    w.write("../prompt", "RUN[echo 'print(42)' >answer.py]");
    let commands = blocks_of("laptop").replace("apply --undo", "apply --undo <answer.py");
    let said = laptop.host(w, &format!("set -ex; exec <../prompt\n{commands}")).ok();
    assert!(said.contains("ALL-DONE") && said.contains("+print(42)"), "{said}");
    assert_eq!(w.host("git status --porcelain").ok(), "");
    assert_eq!(w.sh("cat answer.py"), "print(42)");
}

fn the_guide_to_an_mcp_client_works(w: &World) {
    w.host("git init -q && echo .env >.gitignore && echo secret >.env && echo old >main.py").ok();
    let said = w.host(&format!("{CLIENT}\n{}", commands_of(w, "mcp"))).ok();
    assert!(said.contains("/root/venv/bin/python") && said.contains("+print(42)"), "{said}");
    assert_eq!(
        w.host("LC_ALL=C ls -A; cat main.py answer.py .env").ok(),
        ".env\n.git\n.gitignore\nanswer.py\nmain.py\nold\nprint(42)\nsecret"
    );
    let tools = w.host("cat ../tools").ok();
    assert!(
        tools.contains(r#""name":"rollback""#) && tools.contains(r#""name":"diff""#),
        "{tools}"
    );
}

fn the_guide_to_a_cluster_works(w: &World) {
    w.unset("SANDBOX_RUNTIME");
    w.set("KUBECONFIG", lab().join("kube/state/kubeconfig").display());
    w.set("TMPDIR", w.dir("../temporary").display());
    w.write("docs/role.yaml", page("role.yaml"));
    let said = w.host(&commands_of(w, "cluster")).ok();
    assert!(said.contains("running") && said.contains("Python 3."), "{said}");
    assert!(w.host("cat version.txt").ok().starts_with("Python 3."));
}
