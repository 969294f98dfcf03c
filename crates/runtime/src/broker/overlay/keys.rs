//! Telling the person's keys from everything else that a terminal sends.

const ESC: u8 = 0x1b;

#[derive(Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Enter,
    Erase,
    /// Escape or Ctrl-C.
    Cancel,
    /// Any other key, or pasted text.
    Other,
    Scroll(isize),
    Page(isize),
    /// The terminal's answer to something that the harness asked it.
    Report(Vec<u8>),
    /// The mouse, or focus.
    Ignored,
}

impl Key {
    pub fn is_typed(&self) -> bool {
        !matches!(self, Self::Report(_) | Self::Ignored)
    }
}

#[derive(Default)]
pub struct Keys {
    unfinished: Vec<u8>,
    is_pasting: bool,
}

impl Keys {
    /// No bytes means that time has passed, so a sequence that was begun will not be finished.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<Key> {
        let all = [std::mem::take(&mut self.unfinished).as_slice(), bytes].concat();
        let (mut rest, mut keys) = (all.as_slice(), Vec::new());
        while let Some(first) = rest.first() {
            let Some((key, after)) = length(rest).and_then(|end| rest.split_at_checked(end)) else {
                match bytes.is_empty() {
                    true => keys.push(if rest == [ESC] { Key::Cancel } else { Key::Other }),
                    false => self.unfinished = rest.to_vec(),
                }
                break;
            };
            rest = after;
            self.is_pasting = key == b"\x1b[200~" || self.is_pasting && key != b"\x1b[201~";
            keys.push(match key {
                _ if self.is_pasting => Key::Other,
                b"\r" | b"\n" => Key::Enter,
                b"\x7f" | b"\x08" => Key::Erase,
                b"\x03" => Key::Cancel,
                [_] if first.is_ascii_graphic() => {
                    Key::Char(char::from(first.to_ascii_lowercase()))
                }
                [ESC, b'[' | b'O', b'A'] | [ESC, b'[', b'<', b'6', b'4', b';', ..] => {
                    Key::Scroll(-1)
                }
                [ESC, b'[' | b'O', b'B'] | [ESC, b'[', b'<', b'6', b'5', b';', ..] => {
                    Key::Scroll(1)
                }
                b"\x1b[5~" => Key::Page(-1),
                b"\x1b[6~" => Key::Page(1),
                [ESC, b'[', b'<' | b'M', ..] | [ESC, b'[', b'I' | b'O'] => Key::Ignored,
                [ESC, b'[', b'?' | b'>', ..]
                | [ESC, b'[', .., b'R' | b'n' | b't' | b'y']
                | [ESC, b']' | b'P', ..] => Key::Report(key.to_vec()),
                _ => Key::Other,
            });
        }
        keys
    }
}

/// Of the first key or sequence; `None` if its end has not come.
fn length(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [ESC, b'[', b'M', ..] => Some(6),
        [ESC, b'[', rest @ ..] => {
            rest.iter().position(|byte| (0x40..=0x7e).contains(byte)).map(|end| end + 3)
        }
        [ESC, b']' | b'P', rest @ ..] => {
            rest.iter().position(|byte| matches!(byte, 7 | b'\\')).map(|end| end + 3)
        }
        [ESC, b'O', ..] => Some(3),
        [ESC, ..] => Some(2),
        _ => Some(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_reports_is_a_key() {
        // A mode report ends in y, and a title or the clipboard can hold anything.
        for report in [
            "\x1b[?2026;2$y",
            "\x1b[12;1R",
            "\x1b]ly\r\x1b\\",
            "\x1bP>|y\r\x1b\\",
            "\x1b[<0;1;1M",
            "\x1b[My\r!",
        ] {
            for cut in 1..report.len() {
                let (mut keys, (head, tail)) = (Keys::default(), report.as_bytes().split_at(cut));
                assert!(
                    !keys.read(head).iter().chain(&keys.read(tail)).any(Key::is_typed),
                    "{report:?}"
                );
            }
        }
    }

    #[test]
    fn a_pasted_answer_is_none() {
        let mut keys = Keys::default();
        assert!(keys.read(b"\x1b[200~y\r\x1b[201~").iter().all(|key| *key == Key::Other));
        assert_eq!(keys.read(b"Y\r\x1b"), [Key::Char('y'), Key::Enter]);
        assert_eq!(keys.read(b""), [Key::Cancel]);
    }
}
