//! One call and its answer, each after its length. Between them, a shell sends signals' numbers,
//! a byte each.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

/// Where a whole session's own programs and sockets are, for the harness and for commands.
pub const KIT: &str = "/tmp/.skillrein";
pub const SOCKET: &str = "socket";
pub const GIT_SOCKET: &str = "git";
/// The program that it stands in for, and the socket on which it has the supervisor run that.
pub const DOCKER: &str = "docker";
/// The stand-in is mounted over these too, and hands them to git's server.
pub const SOCKET_TOOLS: [&str; 4] = ["lsof", "fuser", "ss", "netstat"];
/// The status that makes every harness block a call, if there is a message too.
pub const BLOCK: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Comes with the stream that holds the payload.
    Hook,
    /// Comes with all three streams. Its word is the script, or its words are docker's arguments.
    Shell,
    /// Comes with all three streams, and each descriptor that a word names. Its words are the
    /// program, its name and its arguments.
    Git,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    pub role: Role,
    pub cwd: PathBuf,
    pub words: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
}

impl Call {
    /// The role, the count of words, and then every string with a NUL after it.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.role as u8];
        bytes.extend((self.words.len() as u32).to_ne_bytes());
        let variables = self.environment.iter().flat_map(|(name, value)| [name, value]);
        let rest = self.words.iter().chain(variables).map(OsString::as_os_str);
        for text in [self.cwd.as_os_str()].into_iter().chain(rest) {
            bytes.extend(text.as_bytes());
            bytes.push(0);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let ([role, count @ ..], texts) = bytes.split_first_chunk::<5>()?;
        let role = *[Role::Hook, Role::Shell, Role::Git].get(usize::from(*role))?;
        let texts = texts.strip_suffix(&[0])?.split(|byte| *byte == 0);
        let mut texts = texts.map(|text| OsStr::from_bytes(text).to_owned());
        let cwd = texts.next()?.into();
        let words = (0..u32::from_ne_bytes(*count)).map(|_| texts.next()).collect::<Option<_>>()?;
        let environment = std::iter::from_fn(|| texts.next().zip(texts.next())).collect();
        Some(Self { role, cwd, words, environment })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// For standard output, with status 0.
    Print(String),
    /// A status, and text for standard error that is escaped already.
    Exit(u8, String),
    /// It is the person's own command, such as an MCP server.
    Unconfined,
}

impl Answer {
    pub fn encode(&self) -> Vec<u8> {
        let (head, text) = match self {
            Self::Print(text) => ([0, 0], text.as_str()),
            Self::Exit(status, text) => ([1, *status], text.as_str()),
            Self::Unconfined => ([2, 0], ""),
        };
        [&head, text.as_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, text) = bytes.split_first_chunk()?;
        let text = str::from_utf8(text).ok()?.to_owned();
        match *head {
            [0, 0] => Some(Self::Print(text)),
            [1, status] => Some(Self::Exit(status, text)),
            [2, 0] => Some(Self::Unconfined),
            _ => None,
        }
    }
}

/// For a word that ends in `/dev/fd/N`, as the shell's `<(…)` gives: all but `N`, and `N`.
pub fn descriptor_in(word: &OsStr) -> Option<(&str, u32)> {
    let word = word.to_str()?;
    let (option, number) = word.split_once("/dev/fd/")?;
    let start = word.strip_suffix(number)?;
    let number = number.parse().ok().filter(|number| *number > 2)?;
    (option.is_empty() || option.starts_with('-') && !option.contains(' '))
        .then_some((start, number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_and_undecodable_strings_arrive_as_they_were() {
        let odd = OsStr::from_bytes(b"caf\xe9=").to_owned();
        let (words, environment) = (vec!["".into(), odd.clone()], vec![(odd, "".into())]);
        let call = Call { role: Role::Git, cwd: "/a b".into(), words, environment };
        let bytes = call.encode();
        assert_eq!(Call::decode(&bytes), Some(call));
        assert!((0..11).all(|length| Call::decode(&bytes[..length]).is_none()));
        for answer in [Answer::Print("é".into()), Answer::Exit(77, "".into()), Answer::Unconfined]
        {
            assert_eq!(Answer::decode(&answer.encode()), Some(answer));
        }
    }
}
