//! The tools' names, descriptions and input schemas.

use rmcp::model::{Tool, ToolAnnotations};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::{Value, json};

const PATH: &str = "A relative one starts at the workspace, not at the shell's directory.";
const JOB: &str = "The id that exec returned.";
const MAX_OUTPUT: &str = "Keep this many bytes of output, from its head and tail. Default 50000.";

/// The tools that change nothing.
const READ_ONLY: &[&str] =
    &["read_file", "list_files", "list_jobs", "read_job", "list_snapshots", "diff"];
const FOR_SNAPSHOTS: &[&str] = &["save_snapshot", "list_snapshots", "rollback"];

/// Each variant is a tool. Its name, its schema and what a model reads of it all come from here.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    /// Run a shell command, as in a terminal left open: the directory, variables, functions and an
    /// activated venv carry over to the next call. Returns the exit code, stdout and stderr. It has
    /// no stdin, so pass flags such as -y, or set terminal. For a server or a long build, set background.
    Exec(Exec),
    /// Read a text file or some of its lines, or look at a PNG, JPEG, GIF or WebP. Of over 50 KB,
    /// the first and last lines are given; ask for a range to see the rest.
    ReadFile {
        #[schemars(description = PATH)]
        path: String,
        /// The first line to read, counted from 1.
        #[schemars(range(min = 1))]
        start_line: Option<usize>,
        /// The last line to read.
        #[schemars(range(min = 1))]
        end_line: Option<usize>,
        /// Put its number before each line.
        numbered: Option<bool>,
    },
    /// Create a file or replace all its content. Missing directories are created. To change part of a
    /// file, use edit_file.
    WriteFile {
        #[schemars(description = PATH)]
        path: String,
        /// The whole new content.
        content: String,
    },
    /// Replace text in a file, and show the changed lines. `old` must occur exactly once, whitespace
    /// included, or nothing is changed. The file keeps its own line ends.
    EditFile {
        #[schemars(description = PATH)]
        path: String,
        /// The exact text to replace, with enough around it to be unique.
        old: String,
        /// What takes its place.
        new: String,
        /// Replace every match.
        all: Option<bool>,
    },
    /// List one directory, hidden entries included, with each file's size. With no path it lists the
    /// workspace.
    ListFiles {
        #[schemars(description = PATH)]
        path: Option<String>,
    },
    /// List the jobs, with each one's id, state and command.
    ListJobs {},
    /// Get a job's state and its output, stdout and stderr together, and the offset of what follows.
    ReadJob {
        #[schemars(description = JOB)]
        id: String,
        /// The last result's next offset, to get only what is new.
        offset: Option<u64>,
        /// Wait up to this many seconds for new output, or the job's end.
        #[schemars(range(min = 0))]
        wait: Option<f64>,
        #[schemars(description = MAX_OUTPUT)]
        max_output: Option<usize>,
    },
    /// Type on the terminal of a job that exec started with terminal set, and get what it prints next.
    SendInput {
        #[schemars(description = JOB)]
        id: String,
        /// The keys. A newline is Enter, \u0003 is Ctrl-C and \u0004 is Ctrl-D.
        text: String,
        /// The most seconds to wait for its answer. Default 10.
        #[schemars(range(min = 0))]
        wait: Option<f64>,
    },
    /// End a job and all its processes. Its output stays readable.
    KillJob {
        #[schemars(description = JOB)]
        id: String,
    },
    /// Save the sandbox's files, installed packages and shell state, before a risky step. A
    /// mounted directory is not saved.
    SaveSnapshot {
        /// A name that no other snapshot has.
        name: String,
    },
    /// List the snapshots.
    ListSnapshots {},
    /// Put the sandbox back to a snapshot. All its processes end.
    Rollback {
        /// The snapshot.
        name: String,
    },
    /// Show what has changed in the copy of your user's directory, as a patch.
    Diff {},
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Exec {
    /// The script, for bash where the image has it and else for sh.
    pub command: String,
    /// Seconds until the command and all that it started are ended. 0 is no limit.
    #[schemars(range(min = 0))]
    pub timeout: Option<f64>,
    /// Run in this directory, for this call only.
    pub workdir: Option<String>,
    /// Start a job and return its id at once. Follow it with read_job.
    pub background: Option<bool>,
    /// Start a job on a terminal, for a REPL, a debugger or a question. Answer with send_input.
    pub terminal: Option<bool>,
    #[schemars(description = MAX_OUTPUT)]
    pub max_output: Option<usize>,
}

/// The tools that a server offers.
pub fn tools(has_snapshots: bool, has_copy: bool) -> Vec<Tool> {
    let settings = SchemaSettings::default().with_transform(RecursiveTransform(simplify));
    let schema = settings.into_generator().into_root_schema_for::<Call>();
    let variants = schema.get("oneOf").and_then(Value::as_array);
    let is_offered = |tool: &Tool| {
        (has_snapshots || !FOR_SNAPSHOTS.contains(&&*tool.name))
            && (has_copy || tool.name != "diff")
    };
    variants.into_iter().flatten().filter_map(tool).filter(is_offered).collect()
}

/// Makes a tool from its variant's schema, whose one property is the tool's name and its arguments.
fn tool(variant: &Value) -> Option<Tool> {
    let (name, arguments) = variant["properties"].as_object()?.iter().next()?;
    let mut arguments = arguments.as_object()?.clone();
    // Some clients refuse a schema without these, even where they are empty.
    arguments.entry("properties").or_insert(json!({}));
    arguments.entry("required").or_insert(json!([]));
    let is_read_only = READ_ONLY.contains(&name.as_str());
    let annotations = ToolAnnotations::new().read_only(is_read_only).destructive(!is_read_only);
    let description = variant["description"].as_str()?.to_owned();
    Some(Tool::new(name.clone(), description, arguments).with_annotations(annotations))
}

/// Keeps to the part of JSON Schema that every model's provider takes: one type, and no format.
fn simplify(schema: &mut Schema) {
    schema.remove("format");
    if let Some(first) = schema.get("type").and_then(|types| types.get(0)).cloned() {
        schema.insert("type".into(), first);
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}
