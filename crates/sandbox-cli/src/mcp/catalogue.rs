//! The tools, as a model reads of them.

use rmcp::model::{Tool, ToolAnnotations};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::{Value, json};

pub const INSTRUCTIONS: &str = "These tools act in one isolated Linux sandbox that lasts between calls. Its image, mounts, network and \
resource limits are fixed by its operator. A line that starts with [notice] says that something was lost or a limit was hit: read it before you go on.";

const PATH: &str = "A path in the sandbox. A relative one starts at the workspace, not at the shell's current folder.";
const JOB: &str = "The id that exec returned with background set.";

/// The tools that change nothing.
const READ_ONLY: &[&str] = &["read_file", "list_files", "list_jobs", "read_job"];

/// Each variant is a tool. Its name, its schema and what a model reads of it all come from here.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    /// Run a shell command, as in a terminal left open: the folder, variables, functions and an
    /// activated venv carry over to the next call. It has no stdin, so pass flags such as -y.
    /// Returns the exit code, stdout and stderr; output over 50 KB is cut to its head and tail.
    /// For a server or a long build, set background.
    Exec {
        /// The script, for bash where the image has it and else for sh.
        command: String,
        /// Seconds until the command and all that it started are ended. 0 is no limit.
        #[schemars(range(min = 0))]
        timeout: Option<f64>,
        /// Run in this folder, for this call only.
        workdir: Option<String>,
        /// Start a job and return its id at once. Follow it with read_job, and end it with
        /// kill_job.
        background: Option<bool>,
    },
    /// Read a text file, or some of its lines. Over 50 KB is cut to its head and tail; ask for a
    /// range of lines to see the rest.
    ReadFile {
        #[schemars(description = PATH)]
        path: String,
        /// The first line to read, counted from 1.
        #[schemars(range(min = 1))]
        start_line: Option<usize>,
        /// The last line to read.
        #[schemars(range(min = 1))]
        end_line: Option<usize>,
    },
    /// Create a file or replace all its content. Missing folders are created. To change part of a
    /// file, use edit_file.
    WriteFile {
        #[schemars(description = PATH)]
        path: String,
        /// The whole new content.
        content: String,
    },
    /// Replace one piece of text in a file. `old` must occur exactly once, whitespace included, or
    /// nothing is changed.
    EditFile {
        #[schemars(description = PATH)]
        path: String,
        /// The exact text to replace, with enough around it to be unique.
        old: String,
        /// What takes its place.
        new: String,
    },
    /// List one folder, hidden entries included, with each file's size. With no path it lists the
    /// workspace.
    ListFiles {
        #[schemars(description = PATH)]
        path: Option<String>,
    },
    /// List the background jobs, with each one's id, state and command.
    ListJobs {},
    /// Get a background job's state and its output so far, stdout and stderr together. It does not
    /// wait.
    ReadJob {
        #[schemars(description = JOB)]
        id: String,
    },
    /// End a background job and all its processes. Its output stays readable.
    KillJob {
        #[schemars(description = JOB)]
        id: String,
    },
}

pub fn tools() -> Vec<Tool> {
    let settings = SchemaSettings::default().with_transform(RecursiveTransform(simplify));
    let schema = settings.into_generator().into_root_schema_for::<Call>();
    let variants = schema.get("oneOf").and_then(Value::as_array);
    variants.into_iter().flatten().filter_map(tool).collect()
}

/// A variant's schema is an object with one property: the tool's name, and its arguments.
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
