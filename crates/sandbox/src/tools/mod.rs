//! The usual tools of a coding agent: a file reader, an editor, and a reader of jobs and terminals.
//!
//! Each keeps its result small enough for a model's context, and returns data that you put into your own words.
//!
//! ```no_run
//! use sandbox::tools::{self, Content, EditOutcome, Matches, ReadOptions};
//!
//! # async fn example(sandbox: sandbox::Sandbox) -> sandbox::Result<()> {
//! let files = sandbox.files();
//! if let Content::Text(lines) = tools::read(&files, "app.py", ReadOptions::default().end_line(40)).await? {
//!     lines.iter().for_each(|line| print!("{}", line.text));
//! }
//! match tools::edit(&files, "app.py", "DEBUG = True", "DEBUG = False", Matches::ExactlyOne).await? {
//!     EditOutcome::Edited(edited) => println!("{}", edited.preview),
//!     EditOutcome::Refused(why) => println!("app.py was not changed: {why}"),
//! }
//!
//! let wait = std::time::Duration::from_secs(10);
//! let python = tools::start_on_terminal(&sandbox, "python3", wait).await?;
//! let answer = tools::send_input(&sandbox, python.job.id(), "6 * 7\n", wait).await?;
//! println!("{}", answer.text(tools::DEFAULT_MAX_BYTES));
//! # Ok(())
//! # }
//! ```

mod edit;
mod image;
mod jobs;
pub(crate) mod output;
mod preview;
mod read;
mod replacement;
mod screen;

pub use edit::{EditOutcome, Edited, edit};
pub use image::Image;
pub use jobs::{JobOutput, read_job, send_input, start_on_terminal};
pub use output::{DEFAULT_MAX_BYTES, OutputText, output_text};
pub use preview::NearMatch;
pub use read::{Content, Line, ReadOptions, read};
pub use replacement::{EditRefusal, Matches};
