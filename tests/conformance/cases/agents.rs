//! Claude Code and Codex themselves, inside a sandbox, against a scripted model.

use crate::lab::lab;
use crate::process::{Ran, eventually};
use crate::servers::Servers;
use crate::skip;
use crate::tmux::Tmux;
use crate::world::World;

crate::cases![
    claude_code_commits_a_change_with_no_terminal: HostPaths & Kernel,
    codex_commits_a_change_with_no_terminal: HostPaths & Kernel,
    claude_code_works_on_when_its_terminal_is_killed: HostPaths & Kernel,
    codex_works_on_when_its_terminal_is_killed: HostPaths & Kernel,
];

const COMMIT: &str = "echo $((6*7)) >answer; git add answer; git commit -qm answered";

/// A repository, the two agents with the user's files, and their model.
pub struct Laptop {
    pub servers: Servers,
    pub key: String,
    /// The directory with the agents' programs.
    pub bin: String,
    /// The rule that leads to the model.
    pub rule: String,
}

impl Laptop {
    pub fn new(w: &World) -> Self {
        let agents = lab().join("agents");
        skip::unless(agents.join("installed").exists(), "xtask/lab/agents could not download them");
        let (servers, key) =
            (Servers::start(w), format!("sk-ant-api03-{}{}", "K3y".repeat(12), w.namespace));
        std::fs::write(servers.dir.join("password"), &key).unwrap();
        let bin = agents.join("bin").display().to_string();
        w.set("PATH", format!("{bin}:/usr/local/bin:/usr/bin:/bin"));
        w.set("ANTHROPIC_API_KEY", &key);
        w.set("OPENAI_API_KEY", &key);
        w.set("ANTHROPIC_BASE_URL", "https://api.test");
        w.set("OPENAI_BASE_URL", "https://api.test/v1");
        w.host("git init -q; echo old >file; git add .; git -c user.name=a -c user.email=a@b commit -qm first").ok();
        w.write("../dotfiles/instructions.md", "MY-INSTRUCTIONS");
        w.write(
            "../home/.claude/settings.json",
            format!(r#"{{"env": {{"A": "OTHER-SECRET"}}, "x": "{key}", "cleanupPeriodDays": 77}}"#),
        );
        w.write("../home/.claude/.credentials.json", "OTHER-SECRET");
        w.write("../home/.claude/projects/other/history.jsonl", "OTHER-SECRET");
        w.write("../home/.codex/auth.json", "OTHER-SECRET");
        w.write("../home/.codex/config.toml", "\u{feff}hide_agent_reasoning = true\r\n[mcp_servers.a]\r\ncommand = 'true'\r\nenabled = false\r\nenv.A = 'OTHER-SECRET'\r\n");
        w.host("ln -s ../../dotfiles/instructions.md ~/.claude/CLAUDE.md; cp ~/.claude/CLAUDE.md ~/.codex/AGENTS.md").ok();
        Self { rule: servers.rule("api.test:443", "https"), servers, key, bin }
    }

    /// Runs a script on the host, with the agents on its `PATH`.
    pub fn host(&self, w: &World, script: &str) -> Ran {
        w.host(&format!("PATH={}:$PATH\n{script}", self.bin))
    }

    fn assert_the_model_got_the_key_and_the_instructions(&self, w: &World) {
        let requests = self.servers.requests();
        let is_whole = |request: &serde_json::Value| {
            request["headers"].to_string().contains(&self.key)
                && request["body"].as_str().unwrap().contains("MY-INSTRUCTIONS")
        };
        assert!(requests.iter().any(is_whole));
        // The script must not hold what it looks for.
        let (start, end) = self.key.split_at(20);
        let search = format!(
            "{{ env; cat /proc/[0-9]*/environ; grep -rahs '' ~ /workspace /tmp/claude* /.sandbox/homes /.sandbox/state; }} 2>&1 | grep -ac -e {start}''{end} -e OTHER''-SECRET"
        );
        assert_eq!(w.run(&["exec", &search]).stdout, "0");
        assert_eq!(w.host(&format!("grep -rlF {} ../state", self.key)).stdout, "");
    }
}

fn commits_a_change_with_no_terminal(w: &World, agent: &str, verb: &str, preference: &str) {
    let laptop = Laptop::new(w);
    w.write(r#"a "b\/kept"#, "");
    w.set("PROMPT", format!("RUN[cd /workspace; {COMMIT}]"));
    let rule = &laptop.rule;
    let ran = laptop
        .host(w, &format!(r#"cd a\ *; sandbox agent --allow {rule} {agent} -- {verb} "$PROMPT""#));
    assert_eq!((ran.code, &*ran.stdout), (0, "ALL-DONE"), "{ran:?}");
    let summary = "sandbox: 1 file changed: `sandbox diff`, then `sandbox apply`\nsandbox: 1 commit made: `sandbox apply --branch NAME`";
    assert!(ran.stderr.ends_with(summary), "{}", ran.stderr);
    laptop.assert_the_model_got_the_key_and_the_instructions(w);
    w.sh(&format!("grep -rq {preference} ~/.{agent}"));
    assert_eq!(w.json(&["net", "ls"])["secrets"].as_array().unwrap().len(), 1);
    assert_eq!(w.run(&["net", "check", "api.anthropic.com"]).code, 1);
    assert_eq!(w.run(&["net", "check", "api.openai.com"]).code, 1);

    w.ok(&["stop"]);
    w.write("file", "edited meanwhile\n");
    w.host("rm ~/.claude/CLAUDE.md ~/.codex/AGENTS.md").ok();
    assert_eq!(w.ok(&["agent", agent, "--", verb, "RUN[cp file seen]"]), "ALL-DONE");
    w.sh("! ls ~/.claude/CLAUDE.md && ! ls ~/.codex/AGENTS.md");
    w.ok(&["apply"]);
    assert_eq!(w.host("cat answer seen").ok(), "42\nedited meanwhile");
}

fn claude_code_commits_a_change_with_no_terminal(w: &World) {
    commits_a_change_with_no_terminal(w, "claude", "-p", "cleanupPeriodDays");
}

fn codex_commits_a_change_with_no_terminal(w: &World) {
    commits_a_change_with_no_terminal(w, "codex", "exec", "hide_agent_reasoning");
}

/// `ready` is on the agent's screen when it waits for a prompt.
fn works_on_when_its_terminal_is_killed(w: &World, agent: &str, ready: &str) {
    let laptop = Laptop::new(w);
    let terminal = Tmux::open(w, &laptop.bin);
    terminal.enter(&format!("sandbox agent --allow {} {agent}", laptop.rule));
    terminal.awaits("[y/N]");
    terminal.press("Enter");
    terminal.awaits(ready);
    terminal.enter(&format!(
        "RUN[touch /tmp/begun; until test -e /tmp/go; do sleep .1; done; {COMMIT}]"
    ));
    eventually("the task has begun", || w.run(&["exec", "test -e /tmp/begun"]).code == 0);
    drop(terminal);
    w.sh("touch /tmp/go");
    eventually("it has committed", || w.sh("git log -1 --format=%s") == "answered");
    laptop.assert_the_model_got_the_key_and_the_instructions(w);

    let terminal = Tmux::open(w, &laptop.bin);
    terminal.enter("sandbox attach");
    terminal.awaits("ALL-DONE");
    terminal.press(r"C-\");
    terminal.awaits("detached");
    terminal.enter(&format!(
        "clear; env -u ANTHROPIC_API_KEY -u OPENAI_API_KEY sandbox agent {agent}; echo status-$?"
    ));
    terminal.awaits("ALL-DONE");
    terminal.enter("/exit");
    terminal.awaits("status-0");
    let screen = terminal.screen();
    assert!(screen.contains("1 commit made") && !screen.contains("refused"), "{screen}");
    assert_eq!(w.json(&["job", "ls"]).as_array().unwrap().len(), 1);

    w.ok(&["stop"]);
    terminal.enter(&format!("clear; sandbox agent {agent}"));
    terminal.awaits(ready);
    terminal.enter("RUN[touch /tmp/again]");
    terminal.awaits("ALL-DONE");
    w.sh("test -e /tmp/again");
}

fn claude_code_works_on_when_its_terminal_is_killed(w: &World) {
    works_on_when_its_terminal_is_killed(w, "claude", "bypass permissions on");
}

fn codex_works_on_when_its_terminal_is_killed(w: &World) {
    works_on_when_its_terminal_is_killed(w, "codex", "for shortcuts");
}
