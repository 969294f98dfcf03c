//! A question as a full screen: what is asked and its diff above, the choices below.

use skillrein_core::base::text::escape;

use crate::broker::Card;

pub struct Page<'a> {
    card: &'a Card,
    /// Rows of the body with their colours, and the width that they were cut for.
    body: (Vec<(&'static str, String)>, usize),
    top: usize,
}

impl<'a> Page<'a> {
    pub fn new(card: &'a Card) -> Self {
        Self { card, body: (Vec::new(), 0), top: 0 }
    }

    pub fn scroll(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows);
    }

    /// `typed` is absent while keys are not being taken as an answer.
    pub fn draw(&mut self, height: usize, width: usize, typed: Option<&String>) -> String {
        if self.body.1 != width {
            let summary = self
                .card
                .summary
                .iter()
                .enumerate()
                .map(|(n, line)| (if n == 1 { "1" } else { "0" }, line.clone()));
            let colour = |line: &str| match line.as_bytes() {
                [b'+', ..] => "32",
                [b'-', ..] => "31",
                [b'=', ..] => "1",
                _ => "0",
            };
            let diff = self.card.diff().into_iter().map(|line| (colour(&line), line));
            let lines = summary.chain([("0", String::new())]).chain(diff);
            self.body = (
                lines
                    .flat_map(|(colour, line)| {
                        rows(&line, width).into_iter().map(move |row| (colour, row))
                    })
                    .collect(),
                width,
            );
        }
        let wider =
            self.card.choices.iter().skip(1).map(|it| format!("  [{}] {}", it.key, it.label));
        let prompt = match typed {
            Some(line) => format!(
                "Allow? (refused in {} s) Type a letter, then Enter: {line}",
                self.card.left()
            ),
            None => "Keys are ignored until you pause typing.".to_owned(),
        };
        let foot = ["  [y] allow   [n] refuse".to_owned()].into_iter().chain(wider).chain([prompt]);
        let foot = Vec::from_iter(foot.flat_map(|line| rows(&line, width)).map(|row| ("0", row)));

        let (body, room) = (&self.body.0, height.saturating_sub(foot.len() + 1).max(1));
        self.top = self.top.min(body.len().saturating_sub(room));
        let shown = body.iter().skip(self.top).take(room).cloned();
        let below = body.len().saturating_sub(self.top + room);
        let rule = match below {
            0 => String::new(),
            _ => format!("-- {below} more lines: arrow keys or PgDn "),
        };
        let rule = ("2", format!("{rule:-<width$.width$}", width = width - 1));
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
