//! The skill folders that OpenCode's settings add.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde_json::Value;
use skillrein_core::base::Error;

use super::{
    Agent::OpenCode,
    Folders,
    folders::{Root, texts},
    jsonc::settings_or_null,
    spec::from_env,
};

pub const CONFIG_FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];

/// Where it keeps the skills that it has downloaded.
pub fn downloads(home: &Path) -> PathBuf {
    from_env("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache")).join("opencode/skills")
}

/// Every file that it may take settings from.
pub fn config_files(folders: &Folders) -> Vec<PathBuf> {
    let own = OpenCode.folder(&folders.home);
    let mut files = vec![own.join("config.json")];
    files.extend(env::var("OPENCODE_CONFIG").iter().flat_map(|file| folders.meanings_of(file)));
    let dirs = [own, folders.home.join(".opencode"), "/etc/opencode".into()];
    for dir in dirs.into_iter().chain(from_env("OPENCODE_CONFIG_DIR")) {
        files.extend(CONFIG_FILES.map(|name| dir.join(name)));
    }
    files.extend(folders.upwards().flat_map(in_project));
    files
}

/// The folders of `skills.paths`, and of the downloads.
pub fn skill_paths(folders: &Folders, errors: &mut Vec<Error>) -> Vec<PathBuf> {
    let mut configs =
        Vec::from_iter(config_files(folders).iter().map(|file| settings_or_null(file, errors)));
    configs.extend(env::var("OPENCODE_CONFIG_CONTENT").iter().flat_map(|text| text.parse()));
    let listed = configs.iter().flat_map(listed_in).flat_map(|path| folders.meanings_of(&path));
    listed.chain([downloads(&folders.home)]).collect()
}

/// Those that it would add if it were started in the subfolder `dir`.
pub(crate) fn roots_of(dir: &Path, home: &Path, errors: &mut Vec<Error>) -> Vec<Root> {
    let there = Folders::new(home, [dir]);
    let paths = in_project(dir).flat_map(|file| listed_in(&settings_or_null(&file, errors)));
    let dirs = paths.flat_map(|path| there.meanings_of(&path));
    dirs.map(|dir| Root::of_skills(dir, &[OpenCode])).collect()
}

fn in_project(dir: &Path) -> impl Iterator<Item = PathBuf> {
    CONFIG_FILES.iter().flat_map(move |name| [dir.join(name), dir.join(".opencode").join(name)])
}

fn listed_in(config: &Value) -> Vec<String> {
    // `skills` may be the list itself.
    let listed = texts(config.pointer("/skills/paths")).chain(texts(config.get("skills")));
    listed.map(with_variables).collect()
}

/// Its settings name a variable as `{env:NAME}`.
fn with_variables(text: &str) -> String {
    let mut parts = text.split("{env:");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |whole, part| {
        let (name, rest) = part.split_once('}').unwrap_or((part, ""));
        whole + &env::var(name).unwrap_or_default() + rest
    })
}
