//! A model of a job's terminal, from which the screen is redrawn for whoever attaches.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::num::NonZeroU16;

/// The most lines that are kept above the screen.
const SCROLLBACK: usize = 1000;
/// No display is larger, and each cell takes memory.
const MAX_ROWS: u16 = 500;
const MAX_COLUMNS: u16 = 1000;
/// The modes that the library does not keep: reports of focus, of the wheel as keys, and of the colour scheme.
const OTHER_MODES: [u16; 3] = [1004, 1007, 2031];
const MAX_KEYBOARD_STACK: usize = 16;
const MAX_ANSWERS: usize = 1024;

pub struct Screen(vt100::Parser<OtherState>);

/// What the library leaves to its user.
#[derive(Default)]
struct OtherState {
    modes: BTreeSet<u16>,
    /// The flags of kitty's keyboard protocol. The last are in force.
    keyboard: Vec<u16>,
    /// The level of xterm's `modifyOtherKeys`.
    other_keys: u16,
    answers: String,
}

impl vt100::Callbacks for OtherState {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        action: char,
    ) {
        let numbers = || parameters.iter().filter_map(|parameter| parameter.first().copied());
        let first = numbers().next().unwrap_or(0);
        let has_room = self.answers.len() < MAX_ANSWERS;
        match (prefix, action, first) {
            (None, 'n', 6) if has_room => {
                let (row, column) = screen.cursor_position();
                self.answers += &format!("\x1b[{};{}R", row + 1, column + 1);
            }
            (None, 'c', 0) if has_room => self.answers += "\x1b[?62;22c",
            (Some(b'?'), 'h', _) => {
                self.modes.extend(numbers().filter(|mode| OTHER_MODES.contains(mode)));
            }
            (Some(b'?'), 'l', _) => self.modes.retain(|mode| numbers().all(|off| off != *mode)),
            (Some(b'>'), 'u', flags) if self.keyboard.len() < MAX_KEYBOARD_STACK => {
                self.keyboard.push(flags);
            }
            (Some(b'<'), 'u', count) => {
                self.keyboard.truncate(self.keyboard.len().saturating_sub(count.max(1).into()));
            }
            (Some(b'>'), 'm', 4) => self.other_keys = numbers().nth(1).unwrap_or(0),
            _ => {}
        }
    }
}

fn bounded(rows: u16, columns: u16) -> (NonZeroU16, NonZeroU16) {
    // A wide character needs two columns.
    let size = |wanted: u16, max| NonZeroU16::new(wanted.clamp(2, max)).unwrap_or(NonZeroU16::MIN);
    (size(rows, MAX_ROWS), size(columns, MAX_COLUMNS))
}

impl Screen {
    pub fn new(rows: u16, columns: u16) -> Self {
        let (rows, columns) = bounded(rows, columns);
        Self(vt100::Parser::new_with_callbacks(rows, columns, SCROLLBACK, OtherState::default()))
    }

    /// Takes a program's output, and gives a terminal's answers to the questions in it.
    ///
    /// With no terminal attached, some programs would wait for those, or give up.
    pub fn write(&mut self, output: &[u8]) -> String {
        self.0.process(output);
        std::mem::take(&mut self.0.callbacks_mut().answers)
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        let (rows, columns) = bounded(rows, columns);
        self.0.set_size(rows, columns);
    }

    /// The output that brings a terminal of this size to the same state.
    pub fn redraw(&mut self) -> String {
        let (screen, other) = self.0.screen_and_callbacks_mut();
        let (rows, columns) = screen.size();
        let mut out = String::new();
        if screen.alternate_screen() {
            out += "\x1b[?1049h";
        } else {
            for offset in (1..=screen.scrollback_len()).rev() {
                screen.set_scrollback(offset);
                out.extend(screen.rows_formatted(0, columns.get()).next());
                out += "\x1b[m\r\n";
            }
            screen.set_scrollback(0);
            // What the terminal shows is scrolled away, since the screen is about to be cleared.
            out += &"\n".repeat(usize::from(rows.get()) - 1);
        }
        out += &screen.state_formatted();
        // Writing to a string cannot fail.
        other.modes.iter().for_each(|mode| _ = write!(out, "\x1b[?{mode}h"));
        if let Some(flags) = other.keyboard.last() {
            out += &format!("\x1b[>{flags}u");
        }
        if other.other_keys > 0 {
            out += &format!("\x1b[>4;{}m", other.other_keys);
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn output() -> impl Strategy<Value = String> {
        let piece = prop_oneof![
            "[a-c \t\r\n\u{8}世\u{301}😀]{0,12}",
            "\u{1b}\\[[?<>]?([0-9]{0,2}|65535|1049|47)(;[0-9]{0,2})?[@A-HJ-MPSTXbcdhlmnru]",
            "\u{1b}[78Mc=>]",
        ];
        prop::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_output_and_no_size_stops_the_guest(steps in prop::collection::vec((output(), 0..9u16, 0..9u16), 1..5)) {
            let mut screen = Screen::new(4, 6);
            for (output, rows, columns) in steps {
                prop_assert!(screen.write(output.as_bytes()).len() < 2 * MAX_ANSWERS);
                screen.resize(rows, columns);
                prop_assert!(!screen.redraw().is_empty());
            }
        }
    }

    #[test]
    fn a_redraw_has_the_text_and_the_modes_and_asks_nothing() {
        let mut screen = Screen::new(3, 20);
        let answers = screen.write(b"one\r\ntwo\r\nthree\r\nfour\x1b[6n\x1b[?1004;2004h\x1b[>1u");
        assert_eq!(answers, "\x1b[3;5R");
        let (redraw, mut other) = (screen.redraw(), Screen::new(3, 20));
        assert_eq!(other.write(redraw.as_bytes()), "");
        assert_eq!(other.0.screen().contents(), "two\nthree\nfour");
        assert!(redraw.starts_with("one") && other.0.screen().bracketed_paste());
        assert!(redraw.ends_with("\x1b[?1004h\x1b[>1u"), "{redraw:?}");
    }
}
