//! A terminal of the caller's, for programs that draw whole screens.

use crate::process::eventually;
use crate::skip;
use crate::world::World;

/// A tmux server with one shell. Dropping it kills the terminal, as closing its window does.
pub struct Tmux<'a>(&'a World);

impl<'a> Tmux<'a> {
    /// The shell has the world's variables, and `first` before the others on its PATH.
    pub fn open(w: &'a World, first: &str) -> Self {
        skip::without(&["tmux"]);
        let start = "LANG=C.UTF-8 SHELL=/bin/bash tmux -f /dev/null -S ../tmux new -d -x 150 -y 40 bash --norc";
        eventually("tmux starts", || w.host(&format!("PATH={first}:$PATH {start}")).code == 0);
        Self(w)
    }

    fn run(&self, words: &str) -> String {
        self.0.host(&format!("LANG=C.UTF-8 tmux -S ../tmux {words}")).ok()
    }

    pub fn screen(&self) -> String {
        self.run("capture-pane -p -J")
    }

    #[track_caller]
    pub fn awaits(&self, text: &str) {
        eventually(text, || self.screen().contains(text));
    }

    pub fn press(&self, key: &str) {
        self.run(&format!("send-keys '{key}'"));
    }

    /// Types a line. An agent takes an Enter that comes with the text for a part of a paste, so it waits for the echo.
    pub fn enter(&self, line: &str) {
        self.run(&format!("send-keys -l '{}'", line.replace('\'', r"'\''")));
        self.awaits(line);
        std::thread::sleep(std::time::Duration::from_millis(300));
        self.press("Enter");
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.host("tmux -S ../tmux capture-pane -p").stdout);
        }
        self.0.host("tmux -S ../tmux kill-server");
    }
}
