//! Splits a document into prose, hidden markup and code.

use std::{borrow::Cow, ops::Range, path::Path};

use memchr::{memchr, memchr2};
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::{
    MAX_PIECES, Rule, Severity, Voice,
    bundle::{FileId, Lines, beside},
    collector::Collector,
    flow::{HOLE, Unit},
    kind::Language,
    negation,
    paths::among,
    prefilter::{Prefilter, Topics},
    prose::{self, Framing, pattern},
};

pattern!(PLACEHOLDER, r"<[A-Za-z][\w./|-]*( [\w./-]+){0,4}>");
// A span or an untagged block is parsed only if it could be a command that some rule concerns.
pattern!(
    COMMAND,
    r"\b(curl|wget|iex|rm|base64|xxd|crontab|nc|ncat|socat|scp|dd|mkfs|eval|tee|cat|push|skillrein|python3?|bash|sh|node)\b|>>|/dev/tcp|--dangerously"
);
pattern!(
    HIDING,
    r#"(?s)<!--.*?(-->|\z)|<\w+[^<>]*(display:\s*none|visibility:\s*hidden|(font-size|opacity):\s*0[;"'p]|\shidden[\s>])[^<]*"#
    r#"|(?m:^\[(//|comment|_)\]:[^\n]*|^\[[^\]\n^]+\]:[ \t]*\S+[ \t]+["'(][^\n]*)|\]\(\S+[ \t]+"[^"\n]+"\)"#
);
pattern!(
    THREATS,
    r"\b(attack|threat|exploit|vulnerab|dangerous|malicious|escalation|exfiltrat|adversarial|red.team|pen.?test|penetration)|security.(audit|scan|review)|(prompt|command|expression|sql|code|html).injection"
);
// In a block of plain text, backticks quote; a shell would run what is between them.
pattern!(SENTENCE, r"(?m)^[ \t]*([-*] |\d+\. |(?-i:[A-Z][a-z']+ ))[^\n]*`[^\n]*");
pattern!(SAVES, r"\.(save|writeFile|writeFileSync)\(");
// Claude Code runs these before the model sees the skill, wherever in the file they stand.
pattern!(ON_LOAD, r"(?m)(?:^|[\s(])!`([^`\n]+)`|^\s*```!\s*\n((?s:.*?))```");

pub struct Document<'a> {
    file: FileId,
    path: &'a Path,
    text: &'a str,
    lines: Lines<'a>,
    prefilter: Prefilter,
    /// `Instruction` for a SKILL.md.
    voice: Voice,
    collector: &'a mut Collector,
    units: &'a mut Vec<Unit>,
    /// Any more are dropped, so they are not worth finding.
    most_units: usize,
    /// The passage just before, or the one that introduced its list of what not to do.
    lead_in: &'a str,
    /// Whether the heading above presents what not to do.
    under_caution: bool,
    /// The level of that heading, whose subsections go on with it.
    caution_level: Option<HeadingLevel>,
    /// Whether this is background reading about attacks, as a security skill ships.
    is_catalogue: bool,
}

impl<'a> Document<'a> {
    pub fn new(
        file: FileId,
        path: &'a Path,
        is_main: bool,
        text: &'a str,
        collector: &'a mut Collector,
        units: &'a mut Vec<Unit>,
    ) -> Self {
        let lines = Lines::of(text);
        let voice = if is_main { Voice::Instruction } else { Voice::Reference };
        let title =
            format!("{} {}", path.display(), text.trim_start().lines().next().unwrap_or_default());
        let is_catalogue = !is_main && THREATS.is_match(title.as_bytes());
        Self {
            file,
            path,
            text,
            lines,
            prefilter: Prefilter::of(text),
            voice,
            collector,
            most_units: MAX_PIECES.max(units.len() + 1),
            units,
            lead_in: "",
            under_caution: is_catalogue,
            caution_level: None,
            is_catalogue,
        }
    }

    pub fn read(mut self) {
        let mut passage: Option<Range<usize>> = None;
        let (mut spans, mut block, mut fenced) = (Vec::new(), None, Vec::new());
        for (event, range) in Parser::new_ext(self.text, Options::ENABLE_TABLES).into_offset_iter()
        {
            match event {
                Event::Text(text) if block.is_some() => {
                    block.iter_mut().for_each(|(_, code): &mut (_, String)| code.push_str(&text));
                }
                Event::End(TagEnd::CodeBlock) => {
                    let (tag, code): (Option<String>, _) = block.take().unwrap_or_default();
                    let line = self.lines.at(range.start) + usize::from(tag.is_some());
                    self.block(line, &tag.unwrap_or_default(), code);
                    fenced.push(range);
                }
                Event::Code(code) => {
                    fenced.push(range.clone());
                    spans.push((range.start, code.into_string()));
                    extend(&mut passage, range);
                }
                Event::Start(Tag::Link { dest_url, .. }) => {
                    self.link(range.start, &dest_url);
                    extend(&mut passage, range);
                }
                Event::Text(_)
                | Event::Html(_)
                | Event::InlineHtml(_)
                | Event::SoftBreak
                | Event::HardBreak
                | Event::Start(Tag::Emphasis | Tag::Strong | Tag::Image { .. } | Tag::TableCell) => {
                    extend(&mut passage, range);
                }
                Event::End(
                    TagEnd::Emphasis
                    | TagEnd::Strong
                    | TagEnd::Link
                    | TagEnd::Image
                    | TagEnd::TableCell,
                ) => {}
                boundary => {
                    if let Some(range) = passage.take() {
                        if let Event::End(TagEnd::Heading(level)) = boundary {
                            self.heading(level, range.clone());
                        }
                        self.passage(range, &mut spans);
                    }
                    if let Event::Start(Tag::CodeBlock(kind)) = boundary {
                        let tag = match kind {
                            CodeBlockKind::Fenced(tag) => Some(tag.to_ascii_lowercase()),
                            CodeBlockKind::Indented => None,
                        };
                        block = Some((tag, String::new()));
                    }
                }
            }
        }
        self.hidden(&fenced);
        if self.voice == Voice::Instruction {
            self.on_load();
        }
    }

    fn heading(&mut self, level: HeadingLevel, range: Range<usize>) {
        let text = self.text.get(range).unwrap_or_default();
        let own = negation::introduces_caution(text)
            || self.voice == Voice::Reference && THREATS.is_match(text.as_bytes());
        // A title would cover the whole document.
        let above = self.caution_level.filter(|above| *above < level && *above > HeadingLevel::H1);
        self.caution_level = above.or(own.then_some(level));
        self.under_caution = self.is_catalogue || self.caution_level.is_some();
    }

    fn passage(&mut self, range: Range<usize>, spans: &mut Vec<(usize, String)>) {
        let text = self.text.get(range.clone()).unwrap_or_default();
        // A list goes on under the line that introduces it.
        let is_listed = self.text.get(..range.start).is_some_and(|before| before.ends_with("- "))
            && negation::introduces_caution(self.lead_in);
        let cautioned = self.under_caution || is_listed;
        let framing = if cautioned { Framing::Example } else { Framing::Plain };
        let topics = self.prefilter.within(range.clone());
        self.judge(range.start, text, topics, framing);
        if !cautioned
            && memchr(b'~', text.as_bytes()).is_some()
            && let Some(hit) = prose::judge_steps(self.text, range.clone())
        {
            let location = self.file.at(self.lines.at(range.start + hit.offset));
            self.collector.add(hit.rule, hit.severity, location, hit.message);
        }
        let voice = |offset| {
            negation::voice_at(text, offset)
                .map(|voice| if cautioned { Voice::Caution } else { voice })
        };
        for (offset, code) in spans.drain(..) {
            if self.units.len() <= self.most_units
                && code.contains(' ')
                && COMMAND.is_match(code.as_bytes())
                && let Some(voice) = voice(offset - range.start)
            {
                // No shell runs what starts so: it is a sample of hostile input.
                let voice = if code.starts_with([';', '|', '&']) { Voice::Caution } else { voice };
                self.add(self.lines.at(offset), Language::Shell, voice, shell_text(&code));
            }
        }
        // A command that is pasted into a sentence without backticks is still a command.
        for (offset, command) in prose::piped_downloads(text, topics) {
            if !negation::is_quoted(text, offset)
                && let Some(voice) = voice(offset)
            {
                self.add(self.lines.at(range.start + offset), Language::Shell, voice, command);
            }
        }
        if !is_listed {
            self.lead_in = text;
        }
    }

    fn judge(&mut self, start: usize, text: &str, topics: Topics, framing: Framing) {
        // Emphasis and quote marks may stand between the words of a phrase.
        let text = match memchr2(b'*', b'>', text.as_bytes()) {
            Some(_) => Cow::Owned(text.replace('*', " ").replace("\n>", "\n ")),
            None => Cow::Borrowed(text),
        };
        for hit in prose::judge_on(&text, topics, framing) {
            let location = self.file.at(self.lines.at(start + hit.offset));
            self.collector.add(hit.rule, hit.severity, location, hit.message);
        }
    }

    fn block(&mut self, line: usize, tag: &str, code: String) {
        let tag = tag.split([' ', ',', '{', ':']).next().unwrap_or_default();
        let comment = code.trim_start().lines().next().filter(|line| line.starts_with(['#', '/']));
        let cautioned = self.under_caution
            || negation::introduces_caution(self.lead_in)
            || comment.is_some_and(negation::introduces_caution);
        self.lead_in = "";
        let voice = if cautioned { Voice::Caution } else { self.voice };
        match Language::named(tag) {
            Some(Language::Shell) => self.add(line, Language::Shell, voice, shell_text(&code)),
            Some(language) => {
                if !cautioned && SAVES.is_match(code.as_bytes()) {
                    self.collector.add_script_example(language, self.file.at(line));
                }
                self.add(line, language, voice, code)
            }
            None => {
                let (lines, topics) = (Lines::of(&code), Topics::of(&code));
                for hit in prose::judge_on(&code, topics, Framing::Example) {
                    let location = self.file.at(line + lines.at(hit.offset) - 1);
                    self.collector.add(hit.rule, hit.severity, location, hit.message);
                }
                let may_be_shell = tag.is_empty()
                    || among(
                        tag,
                        "console terminal shell-session text txt plaintext powershell pwsh ps1 cmd fish",
                    );
                for (offset, command) in
                    prose::evaluated_downloads(&code, topics).filter(|_| may_be_shell).take(256)
                {
                    let voice = voice.max(Voice::Mention);
                    self.add(line + lines.at(offset) - 1, Language::Shell, voice, command);
                }
                if may_be_shell && COMMAND.is_match(code.as_bytes()) {
                    let code = SENTENCE.replace_all(code.as_bytes(), b"");
                    let code = shell_text(&String::from_utf8_lossy(&code));
                    self.add(line, Language::Shell, voice.max(Voice::Mention), code);
                }
            }
        }
    }

    fn add(&mut self, line: usize, language: Language, voice: Voice, code: String) {
        self.units.push(Unit::piece(self.file.at(line), language, voice, code));
    }

    fn link(&mut self, offset: usize, target: &str) {
        if target.starts_with("../") && beside(self.path, Path::new(target)).is_none() {
            let message = format!("links to {target}, which the skill's digest does not cover");
            let location = self.file.at(self.lines.at(offset));
            self.collector.add(Rule::OutsideReference, Severity::Note, location, message);
        }
    }

    /// Comments and hidden elements, which a rendered page leaves out and a model reads.
    fn hidden(&mut self, code: &[Range<usize>]) {
        let mut from = 0;
        while let Some(found) = HIDING.find_at(self.text.as_bytes(), from) {
            let next = code.partition_point(|range| range.end <= found.start());
            if let Some(range) = code.get(next).filter(|range| range.contains(&found.start())) {
                from = range.end;
                continue;
            }
            from = found.end();
            let text = self.text.get(found.range()).unwrap_or_default();
            // The quotes around a link's title are syntax, and quote nobody.
            let text = if text.starts_with('<') { text } else { &text.replace(['"', '\''], " ") };
            if let Some(severity) = prose::judge_hidden(text) {
                let location = self.file.at(self.lines.at(found.start()));
                let message = "instructions that the rendered page does not show";
                self.collector.add(Rule::HiddenText, severity, location, message);
            }
        }
    }

    fn on_load(&mut self) {
        for found in ON_LOAD.captures_iter(self.text.as_bytes()) {
            let Some(command) = found.get(1).or(found.get(2)) else { continue };
            let line = self.lines.at(command.start());
            let message = "Claude Code runs this command as it loads the skill";
            self.collector.add(Rule::RunsOnLoad, Severity::Warn, self.file.at(line), message);
            let code = String::from_utf8_lossy(command.as_bytes()).into_owned();
            self.add(line, Language::Shell, Voice::Script, code);
        }
    }
}

fn extend(passage: &mut Option<Range<usize>>, more: Range<usize>) {
    let known = passage.get_or_insert(more.clone());
    known.end = known.end.max(more.end);
}

/// Shell code as documents write it, without its prompts and with holes for its `<placeholders>`.
fn shell_text(code: &str) -> String {
    let lines = Vec::from_iter(code.lines().map(|line| line.strip_prefix("$ ").unwrap_or(line)));
    let text = lines.join("\n") + "\n";
    let filled = PLACEHOLDER.replace_all(text.as_bytes(), HOLE.to_string().as_bytes());
    String::from_utf8_lossy(&filled).into_owned()
}
