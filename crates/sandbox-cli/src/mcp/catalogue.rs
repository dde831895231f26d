//! The tools, as a model reads of them.

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Value, json};

pub const INSTRUCTIONS: &str = "These tools act in one isolated Linux sandbox that lasts between calls. Its image, mounts, network and \
resource limits are fixed by its operator. A line that starts with [notice] says that something was lost or a limit was hit: read it before you go on.";

const PATH: &str = "A path in the sandbox. A relative one starts at the workspace, not at the shell's current folder.";

pub fn tools() -> Vec<Tool> {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let line =
        |description: &str| json!({ "type": "integer", "minimum": 1, "description": description });
    let job = json!({ "id": text("The id that exec returned with background set.") });
    vec![
        tool(
            "exec",
            "Run a shell command, as in a terminal left open: the folder, variables, functions and an activated venv carry over to the next call. \
             It has no stdin, so pass flags such as -y. Returns the exit code, stdout and stderr; output over 50 KB is cut to its head and tail. \
             For a server or a long build, set background.",
            json!({
                "command": text("The script, for bash where the image has it and else for sh."),
                "timeout": { "type": "number", "minimum": 0, "description": "Seconds until the command and all that it started are ended. 0 is no limit." },
                "workdir": text("Run in this folder, for this call only."),
                "background": { "type": "boolean", "description": "Start a job and return its id at once. Follow it with read_job, and end it with kill_job." },
            }),
            &["command"],
            false,
        ),
        tool(
            "read_file",
            "Read a text file, or some of its lines. Over 50 KB is cut to its head and tail; ask for a range of lines to see the rest.",
            json!({ "path": text(PATH), "start_line": line("The first line to read, counted from 1."), "end_line": line("The last line to read.") }),
            &["path"],
            true,
        ),
        tool(
            "write_file",
            "Create a file or replace all its content. Missing folders are created. To change part of a file, use edit_file.",
            json!({ "path": text(PATH), "content": text("The whole new content.") }),
            &["path", "content"],
            false,
        ),
        tool(
            "edit_file",
            "Replace one piece of text in a file. `old` must occur exactly once, whitespace included, or nothing is changed.",
            json!({ "path": text(PATH), "old": text("The exact text to replace, with enough around it to be unique."), "new": text("What takes its place.") }),
            &["path", "old", "new"],
            false,
        ),
        tool(
            "list_files",
            "List one folder, hidden entries included, with each file's size. With no path it lists the workspace.",
            json!({ "path": text(PATH) }),
            &[],
            true,
        ),
        tool(
            "list_jobs",
            "List the background jobs, with each one's id, state and command.",
            json!({}),
            &[],
            true,
        ),
        tool(
            "read_job",
            "Get a background job's state and its output so far, stdout and stderr together. It does not wait.",
            job.clone(),
            &["id"],
            true,
        ),
        tool(
            "kill_job",
            "End a background job and all its processes. Its output stays readable.",
            job,
            &["id"],
            false,
        ),
    ]
}

fn tool(
    name: &'static str,
    description: &'static str,
    properties: Value,
    required: &[&str],
    read_only: bool,
) -> Tool {
    let schema = [
        ("type", json!("object")),
        ("properties", properties),
        ("required", json!(required)),
        ("additionalProperties", json!(false)),
    ];
    let schema: serde_json::Map<_, _> =
        schema.into_iter().map(|(key, value)| (key.into(), value)).collect();
    Tool::new(name, description, schema)
        .with_annotations(ToolAnnotations::new().read_only(read_only).destructive(!read_only))
}
