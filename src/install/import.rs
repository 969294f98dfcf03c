//! Other tools' lock files. Only their sources are read: their hashes often do not match what
//! they installed, and nobody signed them.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    base::{Error, Result, files, home::Home},
    lock::{Request, Root, SkillSource},
};

#[derive(Deserialize)]
struct File {
    version: u32,
    skills: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    source: Option<String>,
    source_type: Option<String>,
    source_url: Option<String>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    skill_path: Option<PathBuf>,
    /// ClawHub's entries have only this.
    version: Option<String>,
}

pub struct ForeignEntry {
    /// The name of the folder that the other tool installed.
    pub name: String,
    /// Where the other tool says that it came from.
    pub claim: String,
    /// A git URL or a folder; `None` for a registry or a package, which is not fetched from.
    address: Option<String>,
    reference: Option<String>,
    /// Its folder within the source.
    pub path: Option<PathBuf>,
}

pub struct ForeignLock {
    pub file: PathBuf,
    /// The project or home folder whose skills it lists.
    pub base: PathBuf,
    pub skills: Vec<ForeignEntry>,
}

impl ForeignLock {
    /// Where such files are kept, each with the folder that it is about.
    pub fn usual(project: &Path, home: &Home) -> Vec<(PathBuf, PathBuf)> {
        let workspace = home.user.join(".openclaw/workspace");
        let state = env::var_os("XDG_STATE_HOME")
            .map(|dir| Path::new(&dir).join("skills/.skill-lock.json"));
        let local = [(project, "skills-lock.json"), (project, ".clawhub/lock.json")];
        let global =
            [(&*workspace, ".clawhub/lock.json"), (&*home.user, ".agents/.skill-lock.json")];
        let usual =
            local.into_iter().chain(global).map(|(base, file)| (base.join(file), base.to_owned()));
        usual.chain(state.map(|file| (file, home.user.clone()))).collect()
    }

    pub fn read(file: &Path, base: PathBuf) -> Result<Option<Self>> {
        const KNOWN: &str = "skills-lock.json, .skill-lock.json and .clawhub/lock.json are read";
        let Some(text) = files::read_text(file)? else { return Ok(None) };
        let File { version, skills } = files::parse_json(file, &text).map_err(|e| e.help(KNOWN))?;
        if !matches!(version, 1 | 3) {
            let unknown =
                format!("{} has version {version}, which is not known here", file.display());
            return Err(Error::input(unknown).help("add its skills by their URLs"));
        }
        let skills =
            skills.into_iter().map(|(name, entry)| ForeignEntry::new(&name, entry)).collect();
        Ok(Some(Self { file: file.to_owned(), base, skills }))
    }
}

impl ForeignEntry {
    fn new(name: &str, entry: Entry) -> Self {
        let Entry { source, source_type, source_url, reference, skill_path, version } = entry;
        let given = source_url.or(source);
        let address = given.clone().and_then(|given| match source_type.as_deref()? {
            host @ ("github" | "gitlab") if !given.contains(':') => {
                Some(format!("https://{host}.com/{given}"))
            }
            "github" | "gitlab" | "git" | "local" => Some(given),
            _ => None,
        });
        let registry =
            || format!("ClawHub {name} {}", version.unwrap_or_default()).trim().to_owned();
        Self {
            name: folder_name(name),
            claim: address.clone().or(given).unwrap_or_else(registry),
            address,
            reference: reference.filter(|reference| !reference.is_empty()),
            path: skill_path.and_then(|file| file.parent().map(Path::to_owned)),
        }
    }

    pub fn request(&self, base: &Path, project: &Path) -> Option<Result<Request>> {
        let request = Request::typed(self.address.as_ref()?, base, project);
        Some(request.map(|typed| Request {
            reference: self.reference.clone().or(typed.reference),
            ..typed
        }))
    }

    /// The copy that the other tool installed, as a source.
    pub fn installed(&self, base: &Path, project: &Path) -> Result<Request> {
        let mut copies =
            Root::all(&AGENT_FILES).map(|root| base.join(root.path()).join(&self.name));
        let dir = copies.find_map(|dir| dir.canonicalize().ok()).ok_or_else(|| {
            let Self { name, claim, .. } = self;
            Error::check(format!("{name} came from {claim}, which is not a git source"))
                .help("install it with the tool that locked it, then import again")
        })?;
        SkillSource::local(&dir, project, false).map(Request::whole)
    }
}

/// These tools key an entry by the skill's title or `owner/slug`, and install it under a slug.
fn folder_name(key: &str) -> String {
    let key = key.rsplit('/').next().unwrap_or(key).to_lowercase();
    let words = key.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_');
    let slug = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    slug.trim_matches(['.', '-']).to_owned()
}
