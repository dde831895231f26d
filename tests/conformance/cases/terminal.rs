use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::process::{eventually, signal};
use crate::world::World;

crate::cases![
    a_shell_is_a_real_terminal,
    the_users_terminal_is_restored_however_the_shell_ends,
    a_command_runs_on_a_terminal_of_a_type_that_it_knows,
    a_shell_names_its_task_and_reports_refused_hosts: NetworkOff,
];

struct Terminal {
    master: File,
    screen: Arc<Mutex<String>>,
    child: Child,
}

impl Terminal {
    fn open(w: &World) -> Self {
        Self::with(w, &["shell"])
    }

    fn with(w: &World, arguments: &[&str]) -> Self {
        let master = File::from(
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap(),
        );
        unlockpt(&master).unwrap();
        let slave = rustix::fs::open(
            ptsname(&master, Vec::new()).unwrap(),
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let child = w
            .command(arguments)
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave)
            .spawn()
            .unwrap();
        let screen = Arc::new(Mutex::new(String::new()));
        let (mut reader, shown) = (master.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..length]));
            }
        });
        let terminal = Self { master, screen, child };
        eventually("the terminal is raw", || !terminal.is_cooked());
        terminal
    }

    fn is_cooked(&self) -> bool {
        tcgetattr(&self.master)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
    }

    fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    fn shows(&self, text: &str) -> bool {
        self.screen.lock().unwrap().contains(text)
    }

    #[track_caller]
    fn answers(&self, keys: &str, expected: &str) {
        self.press(keys);
        eventually(expected, || self.shows(expected));
    }
}

fn a_shell_is_a_real_terminal(w: &World) {
    w.sh("cd /tmp; export A=saved; f() { echo function-$A; }");
    let mut terminal = Terminal::open(w);
    terminal.answers("echo $(f) $PWD $(stty size)\r", "function-saved /tmp 30 100");
    tcsetwinsize(&terminal.master, Winsize { ws_row: 41, ws_col: 121, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
    signal(terminal.child.id(), Signal::WINCH);
    terminal.answers("until stty size | grep ^41; do sleep .1; done\r", "41 121");
    // In Debian's gVisor, no key of a terminal sends a signal.
    if w.target.has(crate::target::Need::Kernel) {
        terminal.press("sleep 600\r");
        eventually("it sleeps", || w.count("sleep 600") == 1);
        terminal.answers("\x1a", "Stopped");
        terminal.press("fg\r");
        eventually("it runs again", || {
            w.sh("cat /proc/[0-9]*/stat 2>/dev/null | grep -c '(sleep) S'; true") == "1"
        });
        terminal.press("\x03");
        eventually("Ctrl-C ended it", || w.count("sleep 600") == 0);
        terminal.answers("echo status-$?\r", "status-130");
    }
    terminal.press("exit 9\r");
    assert_eq!(terminal.child.wait().unwrap().code(), Some(9));
    assert!(terminal.is_cooked());
}

fn the_users_terminal_is_restored_however_the_shell_ends(w: &World) {
    for code in [143, 125] {
        let mut terminal = Terminal::open(w);
        terminal.press("sleep 600\r");
        eventually("it sleeps", || w.count("sleep 600") == 1);
        if code == 143 {
            signal(terminal.child.id(), Signal::TERM)
        } else {
            drop(w.ok(&["stop"]))
        }
        assert_eq!(terminal.child.wait().unwrap().code(), Some(code));
        assert!(terminal.is_cooked());
        eventually("its processes ended", || w.count("sleep 600") == 0);
    }
}

fn a_command_runs_on_a_terminal_of_a_type_that_it_knows(w: &World) {
    w.set("TERM", "xterm-no-such-type");
    let script = "read -r name; echo hello-$name $(stty size) $(tput colors); exit 3";
    for start in [&["exec", "-it"][..], &["shell", "--", "sh", "-c"]] {
        let mut terminal = Terminal::with(w, &[start, &[script]].concat());
        terminal.answers("you\r", "hello-you 30 100 256");
        assert_eq!(terminal.child.wait().unwrap().code(), Some(3));
        assert!(terminal.is_cooked());
    }
}

fn a_shell_names_its_task_and_reports_refused_hosts(w: &World) {
    w.sh(r#"export PS1="(venv) ${PS1-}""#);
    let mut terminal = Terminal::open(w);
    terminal.answers("getent hosts refused.test\r", "[default] (venv) /workspace");
    terminal.answers("exit\r", "network_denied: refused.test was refused");
    terminal.child.wait().unwrap();
}
