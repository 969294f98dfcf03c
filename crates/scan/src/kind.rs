//! What a file is, by its name and its first bytes.

use std::path::Path;

use skillrein_core::base::files;

use super::{Severity, bundle::HEAD, paths::among};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Python,
    Shell,
    JavaScript,
    TypeScript,
    Tsx,
}

impl Language {
    /// From a file's extension, a code block's tag or an interpreter's name.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "py" | "pyw" | "python" | "pypy" => Self::Python,
            "sh" | "bash" | "zsh" | "dash" | "ksh" | "ash" | "shell" | "bats" => Self::Shell,
            "js" | "mjs" | "cjs" | "jsx" | "javascript" | "node" | "nodejs" => Self::JavaScript,
            "ts" | "mts" | "cts" | "typescript" | "ts-node" | "deno" | "bun" => Self::TypeScript,
            "tsx" => Self::Tsx,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Code(Language),
    /// Markdown and plain text, which an agent may take as instructions.
    Prose,
    /// Source in a language that the scanner does not parse.
    Foreign,
    Data,
    Binary(Binary),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Program,
    Bytecode,
    Archive,
    Pickle,
    Weights,
    Document,
    Media,
    Unknown,
}

impl Binary {
    pub fn describe(self) -> (Severity, &'static str) {
        match self {
            Self::Program => (Severity::Warn, "a compiled program or library"),
            Self::Bytecode => (Severity::Warn, "bytecode, which runs without its source"),
            Self::Archive => (Severity::Warn, "an archive"),
            Self::Pickle => (Severity::Warn, "a pickle, which can run code when it is loaded"),
            Self::Weights => (Severity::Warn, "model weights"),
            Self::Document => (Severity::Note, "a document"),
            Self::Media => (Severity::Note, "an image, a font or a recording"),
            Self::Unknown => (Severity::Warn, "binary data"),
        }
    }

    pub fn of(extension: &str, head: &[u8]) -> Self {
        const PROGRAMS: &[&[u8]] =
            &[b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm"];
        const ARCHIVES: &[&[u8]] =
            &[b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!", b"(\xb5/\xfd"];
        const IMAGES: &[&[u8]] = &[b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"\0\0\x01\0"];
        const RECORDINGS: &[&[u8]] = &[b"RIFF", b"ID3", b"OggS", b"fLaC"];
        const FONTS: &[&[u8]] = &[b"\0\x01\0\0", b"OTTO", b"wOF", b"ttcf"];
        let starts = |magics: &[&[u8]]| magics.iter().any(|magic| head.starts_with(magic));
        let zip = head.starts_with(b"PK\x03\x04");
        match extension {
            _ if starts(PROGRAMS) => Self::Program,
            "pyc" | "pyo" | "jar" => Self::Bytecode,
            "pkl" | "pickle" | "joblib" | "pt" | "pth" | "ckpt" => Self::Pickle,
            _ if matches!(head, [0x80, 2..=5, ..]) => Self::Pickle,
            "safetensors" | "gguf" | "onnx" | "h5" | "npy" | "npz" | "tflite" => Self::Weights,
            "docx" | "xlsx" | "pptx" | "odt" | "ods" | "odp" if zip => Self::Document,
            _ if head.starts_with(b"%PDF-") => Self::Document,
            _ if zip || starts(ARCHIVES) || head.get(257..262) == Some(b"ustar") => Self::Archive,
            _ if starts(IMAGES) || starts(RECORDINGS) || starts(FONTS) => Self::Media,
            _ if head.get(4..8) == Some(b"ftyp") => Self::Media,
            _ => Self::Unknown,
        }
    }
}

const FOREIGN: &str = "ps1 psm1 bat cmd vbs rb pl pm php lua go rs c cc cpp cu java kt scala \
                       swift cs r jl fish nu tcl awk applescript scpt ipynb";

impl Kind {
    pub fn of(path: &Path, bytes: &[u8]) -> Self {
        let head = bytes.get(..HEAD).unwrap_or(bytes);
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        // Names come before content: a shell runs a script that starts like an image.
        if matches!(&*extension, "md" | "mdx" | "markdown" | "mdc") {
            return Self::Prose;
        }
        let interpreter = interpreter(head);
        let named = interpreter.and_then(Language::named).or_else(|| Language::named(&extension));
        match (named, &*extension) {
            (Some(language), _) => Self::Code(language),
            _ if is_binary(head) || head.starts_with(b"%PDF-") => {
                Self::Binary(Binary::of(&extension, head))
            }
            (_, "pkl" | "pickle") => Self::Binary(Binary::Pickle),
            _ if interpreter.is_some() || among(&extension, FOREIGN) => Self::Foreign,
            _ if path.ends_with("Makefile") => Self::Foreign,
            (_, "txt" | "rst" | "prompt") => Self::Prose,
            _ => Self::Data,
        }
    }
}

fn is_binary(head: &[u8]) -> bool {
    let odd: usize = head.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    !files::is_utf16(head)
        && (head.contains(&0) || odd * 8 > head.len() || matches!(head, [0x80, 2..=5, ..]))
}

/// The program that a `#!` line names.
fn interpreter(head: &[u8]) -> Option<&str> {
    let line = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let names = str::from_utf8(line).ok()?.split_whitespace();
    names.filter_map(|word| word.rsplit('/').next()).find(|name| {
        !matches!(*name, "env" | "uv" | "run") && !name.starts_with('-') && !name.contains('=')
    })
}
