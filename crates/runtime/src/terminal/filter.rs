//! What a command's output may do to the person's terminal: text, colours and moving the cursor.
//! Whatever is not listed here is dropped, which includes all that makes a terminal answer.

use std::{collections::BTreeSet, fmt::Write};

use vte::{Params, Parser, Perform};

/// Cursor movement, erasing, scrolling and colours.
const DRAWING: &str = "@ABCDEFGHIJKLMPSTXZ`abdefmrsu";
/// Private modes that are off until a program sets them: keys, the mouse, pasting, the alternate
/// screen, and drawing in one go.
const MODES_OFF: [u16; 13] =
    [1, 12, 47, 1000, 1002, 1003, 1004, 1006, 1047, 1048, 1049, 2004, 2026];
/// Line wrapping, and showing the cursor.
const MODES_ON: [u16; 2] = [7, 25];

#[derive(Default)]
pub struct Filter {
    parser: Parser,
    output: Output,
}

#[derive(Default)]
struct Output {
    text: String,
    /// The private modes that are not as they were.
    changed_modes: BTreeSet<u16>,
    has_style: bool,
    has_margins: bool,
    has_line_drawing: bool,
}

impl Filter {
    /// A sequence that `bytes` only begin comes with the bytes that end it.
    pub fn pass(&mut self, bytes: &[u8]) -> String {
        self.parser.advance(&mut self.output, bytes);
        std::mem::take(&mut self.output.text)
    }

    /// What puts the terminal back as the command found it.
    pub fn undo(&mut self) -> String {
        let Output { changed_modes, has_style, has_margins, has_line_drawing, .. } =
            std::mem::take(&mut self.output);
        let restore =
            |mode: &u16| format!("\x1b[?{mode}{}", if MODES_ON.contains(mode) { 'h' } else { 'l' });
        let others = [
            (has_style, "\x1b[0m"),
            (has_margins, "\x1b7\x1b[r\x1b8"),
            (has_line_drawing, "\x1b(B"),
        ];
        let others =
            others.into_iter().filter_map(|(is_needed, sequence)| is_needed.then_some(sequence));
        changed_modes.iter().map(restore).collect::<String>() + &String::from_iter(others)
    }
}

impl Output {
    fn set_mode(&mut self, mode: u16, action: char) {
        if !MODES_OFF.contains(&mode) && !MODES_ON.contains(&mode) {
            return;
        }
        if (action == 'h') == MODES_ON.contains(&mode) {
            self.changed_modes.remove(&mode);
        } else {
            self.changed_modes.insert(mode);
        }
        let _ = write!(self.text, "\x1b[?{mode}{action}");
    }
}

impl Perform for Output {
    fn print(&mut self, c: char) {
        self.text.extend(Some(c).filter(|c| !c.is_control()));
    }

    fn execute(&mut self, byte: u8) {
        self.text.extend(b"\x07\x08\t\n\x0b\x0c\r".contains(&byte).then_some(char::from(byte)));
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, action: char) {
        let numbers = Vec::from_iter(params.iter().flatten().copied());
        match (intermediates, action) {
            _ if is_cut => {}
            (b"?", 'h' | 'l') => numbers.iter().for_each(|mode| self.set_mode(*mode, action)),
            // This one erases the person's scrollback.
            (b"", 'J') if numbers.contains(&3) => {}
            // With more numbers, xterm takes this one for mouse tracking.
            (b"", 'T') if numbers.len() > 1 => {}
            (b"", _) if DRAWING.contains(action) => {
                match action {
                    'm' => self.has_style = numbers != [0],
                    'r' => self.has_margins = numbers != [0],
                    _ => {}
                }
                let spell =
                    |parts: &[u16]| Vec::from_iter(parts.iter().map(u16::to_string)).join(":");
                let spelled = Vec::from_iter(params.iter().map(spell)).join(";");
                let _ = write!(
                    self.text,
                    "\x1b[{}{action}",
                    if numbers == [0] && action != 'm' { "" } else { &spelled }
                );
            }
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        match (intermediates, byte) {
            (b"", b'7' | b'8' | b'D' | b'E' | b'M') => self.text.extend(['\x1b', char::from(byte)]),
            (b"(", b'B' | b'0') => {
                self.has_line_drawing = byte == b'0';
                self.text.extend(['\x1b', '(', char::from(byte)]);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One byte at a time, so that no sequence arrives whole.
    fn passed(bytes: &[u8]) -> String {
        let mut filter = Filter::default();
        bytes.iter().map(|byte| filter.pass(&[*byte])).collect::<String>() + &filter.undo()
    }

    #[test]
    fn colours_and_progress_bars_pass() {
        let text =
            "\x1b[1;38;5;196mé\x1b[38:2:1:2:3m\x1b[0m\r\x1b[K50%\x1b[2A\x1b[?25l█\x1b[?25h\t\r\n";
        assert_eq!(passed(text.as_bytes()), text);
    }

    #[test]
    fn the_clipboard_the_title_and_queries_are_dropped() {
        for sequence in [
            &b"\x1b]52;c;aGk=\x07"[..],
            b"\x1b]0;title\x1b\\",
            b"\x1b]11;?\x07",
            b"\x1b[6n\x1b[c\x1b[>c\x1b[21t\x1b[?u\x1b[>q\x1b[?1$p\x1bZ\x05",
            b"\x1bPtmux;\x1b\x1b]52;c;aGk=\x07\x1b\\",
            b"\x1b_Ga=q\x1b\\\x1bc\x1b[3J\x1b[5i\x1b[?3h",
            "\u{9d}\u{9b}".as_bytes(),
        ] {
            assert_eq!(
                passed(&[b"a", sequence, b"b"].concat()),
                "ab",
                "{}",
                sequence.escape_ascii()
            );
        }
    }

    #[test]
    fn what_a_command_leaves_set_is_put_back() {
        assert_eq!(
            passed(b"\x1b[?25l\x1b[?1000h\x1b[8m"),
            "\x1b[?25l\x1b[?1000h\x1b[8m\x1b[?25h\x1b[?1000l\x1b[0m"
        );
    }
}
