//! The `*** Begin Patch` format of Codex and OpenCode.

use skillrein_runtime::{Change, Edit};

use super::payload::{is_blank, plain_path};

const HEADERS: [&str; 4] =
    ["*** Add File: ", "*** Delete File: ", "*** Update File: ", "*** Move to: "];
const MARKS: [&str; 3] = ["*** Begin Patch", "*** End Patch", "*** End of File"];

/// Lines to find, and those to put in their place.
#[derive(Default)]
struct Hunk {
    anchor: Option<String>,
    old: Vec<String>,
    new: Vec<String>,
    is_last: bool,
}

/// Refuses whatever a more lenient reader could take for one more file.
pub fn edits(patch: &str) -> Result<Vec<Edit>, String> {
    let is_header = |line: &&str| HEADERS.iter().any(|header| line.starts_with(header));
    let is_odd = |line: &&str| {
        let looks_like =
            |known: &&str| line.trim_start_matches(is_blank).starts_with(known.trim_end());
        !is_header(line) && HEADERS.iter().any(looks_like)
            || line.starts_with("***") && !is_header(line) && !MARKS.contains(&line.trim_end())
    };
    if let Some(line) = patch.trim_ascii().lines().find(is_odd) {
        return Err(format!("the patch cannot be read at `{line}`"));
    }
    let (mut lines, mut edits) =
        (patch.trim_ascii().lines().skip_while(|line| !is_header(line)).peekable(), Vec::new());
    while let Some(header) = lines.next() {
        let path_in =
            |line: &str| plain_path(line.split_once(": ").unwrap_or_default().1.trim_ascii());
        let path = path_in(header)?;
        let moved = lines.next_if(|line| line.starts_with(HEADERS[3])).map(path_in).transpose()?;
        let body = Vec::from_iter(std::iter::from_fn(|| lines.next_if(|line| !is_header(line))));
        let body = body.into_iter().take_while(|line| line.trim_end() != MARKS[1]);
        match (HEADERS.iter().position(|known| header.starts_with(known)), moved) {
            (Some(0), None) => {
                let text = body
                    .filter_map(|line| line.strip_prefix('+'))
                    .flat_map(|line| [line, "\n"])
                    .collect();
                edits.push(Edit { path, change: Change::Put(text) });
            }
            (Some(1), None) => edits.push(Edit { path, change: Change::Delete }),
            (Some(2), moved) => {
                let (hunks, moved) = (hunks(body), moved.filter(|target| *target != path));
                let change =
                    Change::From(path.clone(), Box::new(move |text| apply(hunks.as_ref()?, text)));
                edits.push(Edit { path: moved.clone().unwrap_or(path.clone()), change });
                edits.extend(moved.map(|_| Edit { path, change: Change::Delete }));
            }
            _ => return Err(format!("the patch cannot be read at `{header}`")),
        }
    }
    if edits.is_empty() { Err("the patch names no file".to_owned()) } else { Ok(edits) }
}

fn hunks<'a>(body: impl Iterator<Item = &'a str>) -> Option<Vec<Hunk>> {
    let mut hunks = vec![Hunk::default()];
    for line in body {
        let (hunk, (mark, text)) =
            (hunks.last_mut()?, line.split_at_checked(1).unwrap_or((" ", line)));
        match mark {
            "@" => {
                let anchor = line.strip_prefix("@@ ").map(str::to_owned);
                hunks.push(Hunk { anchor, ..Hunk::default() });
            }
            "*" => hunk.is_last = true,
            " " | "-" | "+" => {
                hunk.old.extend((mark != "+").then(|| text.to_owned()));
                hunk.new.extend((mark != "-").then(|| text.to_owned()));
            }
            _ => return None,
        }
    }
    Some(hunks)
}

fn apply(hunks: &[Hunk], text: &str) -> Option<String> {
    let (mut lines, mut from) = (Vec::from_iter(text.lines()), 0);
    for hunk in hunks {
        if let Some(anchor) = &hunk.anchor {
            from = find(&lines, std::slice::from_ref(anchor), from)? + 1;
        }
        let end = lines.len().checked_sub(hunk.old.len())?;
        let at = if hunk.old.is_empty() {
            end
        } else {
            find(&lines, &hunk.old, if hunk.is_last { end } else { from })?
        };
        lines.splice(at..at + hunk.old.len(), hunk.new.iter().map(String::as_str));
        from = if hunk.old.is_empty() { from } else { at + hunk.new.len() };
    }
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    Some(lines.into_iter().flat_map(|line| [line, end]).collect())
}

/// Exactly if it can, and otherwise with less and less regard for spaces, as the harnesses do.
fn find(lines: &[&str], wanted: &[String], from: usize) -> Option<usize> {
    let forms: [fn(&str) -> &str; 3] = [|line| line, str::trim_end, str::trim];
    forms.iter().find_map(|form| {
        let fits = |window: &[&str]| window.iter().zip(wanted).all(|(a, b)| form(a) == form(b));
        Some(from + lines.get(from..)?.windows(wanted.len()).position(fits)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(body: &str, old: &str) -> Result<Vec<String>, String> {
        let describe = |Edit { path, change }| match change {
            Change::Delete => format!("-{}", path.display()),
            Change::Put(text) => format!("{}={text}", path.display()),
            Change::From(_, predict) => {
                format!("{}={}", path.display(), predict(old).unwrap_or("?".into()))
            }
        };
        Ok(edits(&format!("*** Begin Patch\n{body}\n*** End Patch\n"))?
            .into_iter()
            .map(describe)
            .collect())
    }

    #[test]
    fn each_kind_of_change_is_predicted() {
        let patch = "*** Add File: n\n+1\n+*** Delete File: no\n*** Delete File: d\n\
                     *** Update File: u\n*** Move to: m\n@@ b\n-x\n+y\n@@\n c\n+z\n*** End of File";
        let wanted = ["n=1\n*** Delete File: no\n", "-d", "m=a\nx\nb\ny\nc\nz\n", "-u"];
        assert_eq!(outcome(patch, "a\nx\nb\nx  \nc\n").unwrap(), wanted);
        assert_eq!(outcome("*** Update File: u\n-absent\n+y", "a\n").unwrap(), ["u=?"]);
    }

    #[test]
    fn a_path_that_harnesses_would_read_differently_is_refused() {
        for path in ["", "a\0b", "AGENTS.md\u{feff}", "a\u{85}"] {
            for header in ["*** Add File: ", "*** Update File: u\n*** Move to: "] {
                assert!(outcome(&format!("{header}{path}\n+1"), "").is_err(), "{header}{path:?}");
            }
        }
        assert!(outcome("*** Add File: n\n\u{feff}*** Delete File: x", "").is_err());
    }

    #[test]
    fn a_header_in_disguise_is_refused() {
        for line in
            ["  *** Delete File: x", "*** Delete File:x", "*** Rename File: x", "*** Move to: x"]
        {
            assert!(outcome(&format!("*** Add File: n\n+1\n{line}"), "").is_err(), "{line}");
        }
    }
}
