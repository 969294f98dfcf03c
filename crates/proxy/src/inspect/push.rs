//! What a `git push` over HTTP would change.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
};

use skillrein_core::model::HttpRequest;

const MOST_UPDATES: usize = 10_000;

#[derive(Debug)]
pub struct Push {
    /// As in `example.com/owner/repository`.
    pub repository: String,
    pub updates: Vec<RefUpdate>,
    /// The request's body, and where its pack begins.
    pub body: File,
    pub pack_offset: u64,
}

/// An id of zeros means no commit.
#[derive(Debug, PartialEq, Eq)]
pub struct RefUpdate {
    pub old: String,
    pub new: String,
    pub name: String,
}

/// The repository that a request pushes to, if it does.
pub fn repository_of(request: &HttpRequest) -> Option<String> {
    let (last, path) = request.segments().split_last()?;
    let name = format!("{}/{}", request.endpoint().grant(), path.join("/"));
    let is_push = last.eq_ignore_ascii_case("git-receive-pack");
    is_push.then(|| name.strip_suffix(".git").unwrap_or(&name).to_owned())
}

impl Push {
    pub fn read(repository: String, mut body: File) -> io::Result<Self> {
        body.rewind()?;
        let mut reader = BufReader::new(&body);
        let updates = updates(&mut reader)?;
        let pack_offset = reader.stream_position()?;
        Ok(Self { repository, updates, body, pack_offset })
    }
}

/// Each line starts with its length in four hex digits, and `0000` ends the list.
pub fn updates(body: &mut impl Read) -> io::Result<Vec<RefUpdate>> {
    let unknown = || io::Error::other("it is signed, or in a form that is not known");
    let is_id =
        |id: &str| [40, 64].contains(&id.len()) && id.bytes().all(|it| it.is_ascii_hexdigit());
    let mut updates = Vec::new();
    while updates.len() < MOST_UPDATES {
        let (mut digits, mut length) = ([0; 4], [0; 2]);
        body.read_exact(&mut digits)?;
        hex::decode_to_slice(digits, &mut length).map_err(|_| unknown())?;
        let Some(length) = u16::from_be_bytes(length).checked_sub(4) else {
            return if digits == *b"0000" { Ok(updates) } else { Err(unknown()) };
        };
        let mut line = vec![0; length.into()];
        body.read_exact(&mut line)?;
        let line = String::from_utf8(line).map_err(|_| unknown())?;
        let command = line.split('\0').next().unwrap_or_default().trim_end_matches('\n');
        match Vec::from_iter(command.split(' ')).as_slice() {
            ["shallow", id] if is_id(id) => {}
            &[old, new, name] if is_id(old) && is_id(new) && name.starts_with("refs/") => {
                updates.push(RefUpdate { old: old.into(), new: new.into(), name: name.into() });
            }
            _ => return Err(unknown()),
        }
    }
    Err(io::Error::other("it changes more than 10,000 references"))
}
