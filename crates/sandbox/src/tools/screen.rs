//! The text that a terminal would show for some output: no colours, and only a progress bar's last state.

use vte::{Params, Parser, Perform};

/// The cursor is moved up or right by no more than these, so a few bytes cannot make much text.
const MAX_UP: usize = 200;
const MAX_RIGHT: usize = 400;

pub fn render(bytes: &[u8]) -> String {
    if !bytes.iter().any(|byte| byte.is_ascii_control() && !b"\n\t".contains(byte)) {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    let mut screen = Screen {
        lines: vec![Vec::new()],
        row: 0,
        column: 0,
        spare_padding: bytes.len() + MAX_RIGHT,
    };
    Parser::new().advance(&mut screen, bytes);
    screen.lines.iter().map(String::from_iter).collect::<Vec<_>>().join("\n")
}

/// A terminal's lines and cursor. It has no width and no end, so nothing is wrapped, and nothing scrolls away.
struct Screen {
    lines: Vec<Vec<char>>,
    /// The index of the line that the cursor is on, which always exists.
    row: usize,
    column: usize,
    /// How many spaces may still be made up, where the cursor has jumped past a line's end.
    spare_padding: usize,
}

impl Screen {
    fn next_line(&mut self) {
        (self.row, self.column) = (self.row + 1, 0);
        if self.row == self.lines.len() {
            self.lines.push(Vec::new());
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        let line = &mut self.lines[self.row];
        if let Some(place) = line.get_mut(self.column) {
            *place = character;
            self.column += 1;
            return;
        }
        let padding = (self.column - line.len()).min(self.spare_padding);
        self.spare_padding -= padding;
        line.extend(std::iter::repeat_n(' ', padding).chain([character]));
        self.column = line.len();
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => self.next_line(),
            b'\r' => self.column = 0,
            b'\x08' => self.column = self.column.saturating_sub(1),
            b'\t' => self.print('\t'),
            // As from `find -print0`, whose names would run together.
            b'\0' => self.print('␀'),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, _: &[u8], _: bool, action: char) {
        let first = parameters.iter().flatten().next().map_or(0, |number| usize::from(*number));
        let (count, last_row) = (first.max(1), self.lines.len() - 1);
        match (action, first) {
            ('A' | 'F', _) => {
                self.row = self.row.saturating_sub(count).max(last_row.saturating_sub(MAX_UP))
            }
            ('B' | 'E', _) => self.row = last_row.min(self.row + count),
            ('C', _) => self.column += count.min(MAX_RIGHT),
            ('D', _) => self.column = self.column.saturating_sub(count),
            ('G', _) => self.column = count.min(MAX_RIGHT) - 1,
            ('K', 0) => self.lines[self.row].truncate(self.column),
            ('K', _) => self.lines[self.row].clear(),
            ('J', 0) => {
                self.lines.truncate(self.row + 1);
                self.lines[self.row].truncate(self.column);
            }
            // A program that draws a whole screen gets a line for each place that it goes to.
            ('H' | 'f', _) if !self.lines[last_row].is_empty() => {
                self.row = last_row;
                self.next_line();
            }
            _ => {}
        }
        if matches!(action, 'E' | 'F' | 'H' | 'f') {
            self.column = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_titles_and_overwritten_text_are_gone() {
        for (raw, text) in [
            ("\x1b[1;31mred\x1b[0m \x1b]0;title\x07é\r\n", "red é\n"),
            ("  1%\r 50%\r100%\ndone", "100%\ndone"),
            ("a long line\rshort\x1b[K\n", "short\n"),
            ("a 0\nb 0\n\x1b[2A\x1b[2Ka 9\n\x1b[2Kb 9\n", "a 9\nb 9\n"),
            ("-\x08|\x08ok\tyes", "ok\tyes"),
            ("before\x1b[H\x1b[2Jafter", "before\nafter"),
        ] {
            assert_eq!(render(raw.as_bytes()), text);
        }
    }

    #[test]
    fn moving_the_cursor_cannot_make_much_of_little() {
        let raw = "\x1b[65535C\x1b[65535Bx\n".repeat(1000);
        assert!(render(raw.as_bytes()).len() < 2 * raw.len());
    }
}
