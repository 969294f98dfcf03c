//! A question as a full screen: what is asked and its diff above, the choices below.

use skillrein_core::base::text::escape;

use crate::broker::{PendingQuestion, person::MISSED_NOTICE};

const PLAIN: &str = "0";
const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";

pub struct Page<'a> {
    question: &'a PendingQuestion,
    /// Rows with their colours.
    body: Vec<(&'static str, String)>,
    /// The width that those were cut for.
    width: usize,
    top: usize,
    /// A notice about the last question is shown in its place.
    pub is_held_back: bool,
}

impl<'a> Page<'a> {
    pub fn new(question: &'a PendingQuestion, is_held_back: bool) -> Self {
        Self { question, body: Vec::new(), width: 0, top: 0, is_held_back }
    }

    pub fn scroll(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows);
    }

    fn lay_out(&mut self, width: usize) {
        let mut body = Vec::new();
        let mut add = |colour, line: &str| {
            body.extend(rows(line, width).into_iter().map(|row| (colour, row)));
        };
        for (number, line) in self.question.summary.iter().enumerate() {
            add(if number == 1 { BOLD } else { PLAIN }, line);
        }
        add(PLAIN, "");
        for line in self.question.diff() {
            match line.as_bytes() {
                [b'+', ..] => add(GREEN, &line),
                [b'-', ..] => add(RED, &line),
                [b'=', ..] => add(BOLD, &line),
                _ => add(PLAIN, &line),
            }
        }
        (self.body, self.width) = (body, width);
    }

    /// `typed` is absent while keys are not being taken as an answer.
    pub fn draw(&mut self, height: usize, width: usize, typed: Option<&String>) -> String {
        if self.is_held_back {
            return format!("\x1b[H{MISSED_NOTICE}\x1b[J");
        }
        if self.width != width {
            self.lay_out(width);
        }
        let prompt = match typed {
            Some(line) => format!(
                "Allow? (refused in {} s) Type a letter, then Enter: {line}",
                self.question.seconds_left()
            ),
            None => "Keys are ignored until you pause typing.".to_owned(),
        };
        let foot = self.question.choice_lines("").into_iter().chain([prompt]);
        let foot = Vec::from_iter(foot.flat_map(|line| rows(&line, width)).map(|row| (PLAIN, row)));

        let (body, room) = (&self.body, height.saturating_sub(foot.len() + 1).max(1));
        self.top = self.top.min(body.len().saturating_sub(room));
        let shown = body.iter().skip(self.top).take(room).cloned();
        let below = body.len().saturating_sub(self.top + room);
        let rule = match below {
            0 => String::new(),
            _ => format!("-- {below} more lines: arrow keys or PgDn "),
        };
        let rule = (DIM, format!("{rule:-<width$.width$}", width = width - 1));
        let all = shown.chain([rule]).chain(foot).take(height).enumerate();
        let drawn = all.map(|(n, (colour, row))| {
            format!("\x1b[{};1H\x1b[2K\x1b[{colour}m{row}\x1b[0m", n + 1)
        });
        String::from_iter(drawn) + "\x1b[J"
    }
}

/// Escaped, and cut to fit. Whatever is not ASCII counts double, so that no row can overflow.
fn rows(line: &str, width: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
    for c in escape(line).chars() {
        let needs = if c.is_ascii() { 1 } else { 2 };
        if used + needs >= width {
            rows.push(std::mem::take(&mut row));
            used = 0;
        }
        row.push(c);
        used += needs;
    }
    rows.push(row);
    rows
}
