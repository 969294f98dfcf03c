//! Where Claude Code loads plugins, commands and subagents from.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path, PathBuf},
    slice,
};

use serde_json::Value;
use skillrein_core::{
    base::{Error, files},
    skill::COMMAND_FOLDERS,
};

use super::{
    Agent::Claude,
    Folders,
    folders::{Root, texts},
    jsonc::settings_or_null,
    spec::from_env,
};

const MANAGED: &str = "/etc/claude-code";
const MANIFEST: &str = ".claude-plugin/plugin.json";
const CATALOGUE: &str = ".claude-plugin/marketplace.json";

/// What Claude Code's settings, environment and lists of plugins say.
pub struct ClaudeSetup<'a> {
    folders: &'a Folders,
    settings: Vec<Value>,
    /// The lists that could not be read.
    pub errors: Vec<Error>,
}

struct Marketplace {
    name: String,
    /// Its catalogue.
    file: PathBuf,
    /// Its plugins then load from where they are, and not from their installed copies.
    is_local: bool,
}

struct Plugin {
    dir: PathBuf,
    /// Its manifest, and its entry in a marketplace. Both can name more folders.
    declarations: [Value; 2],
}

impl<'a> ClaudeSetup<'a> {
    pub fn read(folders: &'a Folders) -> Self {
        let mut files = managed_settings();
        for dir in config_folders(folders) {
            files.extend(["settings.json", "settings.local.json"].map(|name| dir.join(name)));
        }
        // Its state can set variables too. That file is large, and seldom does.
        let own = from_env("CLAUDE_CONFIG_DIR").unwrap_or_else(|| folders.home.clone());
        let sets_one = |state: &PathBuf| {
            fs::read_to_string(state).is_ok_and(|it| it.contains("CLAUDE_CODE_PLUGIN_"))
        };
        files.extend(Some(own.join(".claude.json")).filter(sets_one));
        let mut errors = Vec::new();
        let mut settings =
            Vec::from_iter(files.iter().map(|file| settings_or_null(file, &mut errors)));
        settings.push(folders.claude_settings.clone());
        Self { folders, settings, errors }
    }

    /// Whether a new worktree starts from the current commit, and not from the remote's default branch.
    pub fn branches_from_head(&self) -> bool {
        self.settings
            .iter()
            .any(|it| it.pointer("/worktree/baseRef").is_some_and(|it| it == "head"))
    }

    /// The plugins that are loaded for one session, from a folder or an archive.
    pub fn session_plugins(&self) -> Vec<PathBuf> {
        let mut named = self.folders.claude_plugins.clone();
        named.extend(self.paths_in("CLAUDE_CODE_PLUGIN_DIRS"));
        // A folder that is no plugin itself may be a folder of plugins.
        let outer = named.iter().filter(|dir| !dir.join(".claude-plugin").exists());
        let is_plugin = |path: &PathBuf| {
            path.join(".claude-plugin").is_dir() || path.extension().is_some_and(|it| it == "zip")
        };
        let inner = Vec::from_iter(outer.flat_map(|dir| files::children(dir)).filter(is_plugin));
        [named, inner].concat()
    }

    pub(crate) fn roots(&mut self) -> Vec<Root> {
        let (mut skills, mut commands) = (self.session_plugins(), Vec::new());
        for store in self.stores() {
            let mut held = files::children(&store);
            // `marketplaces` holds whole catalogues, so only what the list names counts there.
            if store.join("installed_plugins.json").exists() {
                held.retain(|dir| !dir.ends_with("marketplaces"));
            }
            skills.extend(held);
        }
        for plugin in self.plugins() {
            skills.extend(plugin.folders("skills"));
            // A plugin that is one skill is vetted whole, with its commands.
            if plugin.dir.join("SKILL.md").exists() {
                commands.push(plugin.dir);
            } else {
                commands.extend(COMMAND_FOLDERS.iter().flat_map(|(kind, _)| plugin.folders(kind)));
            }
        }
        let checkouts = self.folders.projects.iter().filter_map(|dir| main_checkout(dir));
        skills.extend(checkouts.map(|main| main.join(".claude/skills")));
        for dir in config_folders(self.folders) {
            commands.extend(COMMAND_FOLDERS.map(|(kind, _)| dir.join(kind)));
        }
        let skills = skills.into_iter().map(|dir| Root::of_skills(dir, &[Claude]));
        skills.chain(commands.into_iter().map(Root::of_commands)).collect()
    }

    /// The folders that hold the definitions of plugins' subagents, or of the others.
    pub fn subagent_folders(&mut self, of_plugins: bool) -> Vec<PathBuf> {
        match of_plugins {
            true => self.plugins().iter().flat_map(|plugin| plugin.paths("agents")).collect(),
            false => config_folders(self.folders).iter().map(|dir| dir.join("agents")).collect(),
        }
    }

    /// The manifests and catalogues that declare commands which no vetted folder holds, each as it is
    /// without those.
    pub fn without_loose_commands(&mut self) -> BTreeMap<PathBuf, Value> {
        let mut amended = BTreeMap::new();
        for Plugin { dir, declarations: [mut manifest, _] } in self.plugins() {
            if drop_loose_commands(&mut manifest) {
                amended.insert(dir.join(MANIFEST), manifest);
            }
        }
        let wanted = self.wanted();
        for Marketplace { name, file, .. } in self.marketplaces() {
            let mut catalogue = self.file(&file);
            let entries = catalogue.get_mut("plugins").and_then(Value::as_array_mut);
            let entries =
                entries.into_iter().flatten().filter(|it| wanted.contains(&id(it, &name)));
            if Vec::from_iter(entries.map(drop_loose_commands)).contains(&true) {
                amended.insert(file, catalogue);
            }
        }
        amended
    }

    fn plugins(&mut self) -> Vec<Plugin> {
        let mut located = Vec::from_iter(self.session_plugins().into_iter().map(|dir| (dir, None)));
        for (_, installed) in self.installed() {
            // A plugin has one installation in the list's first version, and several in its second.
            for one in installed.as_array().map_or(slice::from_ref(&installed), Vec::as_slice) {
                let entry = one.get("entryDeclarations").cloned();
                located
                    .extend(texts(one.get("installPath")).map(|dir| (dir.into(), entry.clone())));
            }
        }
        // By marketplace, plugin and version.
        let mut cached = Vec::from_iter(self.stores().iter().map(|store| store.join("cache")));
        for _ in 0..3 {
            cached = cached.iter().flat_map(|dir| files::children(dir)).collect();
        }
        located.extend(cached.into_iter().map(|dir| (dir, None)));
        let wanted = self.wanted();
        for Marketplace { name, file, .. } in self.marketplaces().iter().filter(|it| it.is_local) {
            let mut entries = entries(file, &self.file(file));
            entries.retain(|(_, entry)| wanted.contains(&id(entry, name)));
            located.extend(entries.into_iter().map(|(dir, entry)| (dir, Some(entry))));
        }
        let plugin = |(dir, entry): (PathBuf, Option<Value>)| Plugin {
            declarations: [self.file(&dir.join(MANIFEST)), entry.unwrap_or_default()],
            dir,
        };
        located.into_iter().filter(|(dir, _)| dir.is_dir()).map(plugin).collect()
    }

    fn installed(&mut self) -> Vec<(String, Value)> {
        let lists =
            self.stores().into_iter().map(|it| self.file(&it.join("installed_plugins.json")));
        lists.filter_map(|list| list.get("plugins").map(members)).flatten().collect()
    }

    /// The ids of the plugins that are enabled, or installed and not disabled.
    fn wanted(&mut self) -> BTreeSet<String> {
        let mut all = self.in_settings("enabledPlugins");
        let unmentioned =
            self.installed().into_iter().filter(|(id, _)| all.iter().all(|(it, _)| it != id));
        all.extend(Vec::from_iter(unmentioned));
        let mut wanted =
            BTreeSet::from_iter(all.into_iter().filter(|(_, on)| on != false).map(|(id, _)| id));
        for Marketplace { name, file, .. } in self.marketplaces().iter().filter(|it| it.is_local) {
            // A plugin may have been enabled under any earlier name.
            let renames = self.file(file).get("renames").map(members).unwrap_or_default();
            let new = renames.iter().filter_map(|(_, new)| new.as_str());
            wanted.extend(new.map(|plugin| format!("{plugin}@{name}")));
        }
        wanted
    }

    fn marketplaces(&mut self) -> Vec<Marketplace> {
        let mut known = ["extraKnownMarketplaces", "additionalMarketplaces"]
            .map(|key| self.in_settings(key))
            .concat();
        for store in self.stores() {
            known.extend(members(&self.file(&store.join("known_marketplaces.json"))));
        }
        let mut found = Vec::new();
        for (name, record) in known {
            let is_local =
                texts(record.pointer("/source/source")).any(|it| it == "directory" || it == "file");
            let at =
                texts(record.pointer(if is_local { "/source/path" } else { "/installLocation" }));
            for path in at.flat_map(|path| self.folders.meanings_of(path)) {
                let file = if path.is_file() { path } else { path.join(CATALOGUE) };
                found.push(Marketplace { name: name.clone(), file, is_local });
            }
        }
        found
    }

    /// The folders that plugins are installed into.
    fn stores(&self) -> Vec<PathBuf> {
        let own = Claude.folder(&self.folders.home);
        let mut stores = vec![own.join("plugins"), own.join("cowork_plugins")];
        stores.extend(self.paths_in("CLAUDE_CODE_PLUGIN_CACHE_DIR"));
        stores.extend(self.paths_in("CLAUDE_CODE_PLUGIN_SEED_DIR"));
        stores
    }

    /// Settings can set a variable too.
    fn paths_in(&self, variable: &str) -> Vec<PathBuf> {
        let set = self.settings.iter().flat_map(|it| texts(it.get("env")?.get(variable)).next());
        let own = env::var(variable).ok();
        let listed = set.chain(own.as_deref()).flat_map(|list| list.split(':')).map(str::trim);
        listed.filter(|it| !it.is_empty()).flat_map(|it| self.folders.meanings_of(it)).collect()
    }

    fn in_settings(&self, key: &str) -> Vec<(String, Value)> {
        self.settings.iter().filter_map(|settings| settings.get(key)).flat_map(members).collect()
    }

    fn file(&mut self, path: &Path) -> Value {
        settings_or_null(path, &mut self.errors)
    }
}

impl Plugin {
    /// The usual place for things of this `kind`, and each that is declared.
    fn paths(&self, kind: &str) -> Vec<PathBuf> {
        let declared = self.declarations.iter().filter_map(|it| it.get(kind)).flat_map(paths_of);
        declared.chain([kind]).map(|path| self.dir.join(path).components().collect()).collect()
    }

    /// A file counts with its folder, unless that is the whole plugin.
    fn folders(&self, kind: &str) -> Vec<PathBuf> {
        let folder = |path: PathBuf| match path.is_file() {
            true => Some(files::parent(&path).to_owned()).filter(|dir| *dir != self.dir),
            false => Some(path),
        };
        let all = BTreeSet::from_iter(self.paths(kind).into_iter().filter_map(folder));
        let is_outermost = |dir: &&PathBuf| dir.ancestors().skip(1).all(|up| !all.contains(up));
        all.iter().filter(is_outermost).cloned().collect()
    }
}

/// A declaration can hold a command's text or description, or name a file at the top of the plugin.
/// This leaves only the paths into folders, and returns whether that changed anything.
fn drop_loose_commands(declaration: &mut Value) -> bool {
    let Some(declared) = declaration.get_mut("commands") else { return false };
    let is_loose = |path: &&str| {
        path.ends_with(".md") && Path::new(path).iter().filter(|name| *name != ".").count() == 1
    };
    let is_changed = declared.is_object() || paths_of(declared).any(|path| is_loose(&path));
    *declared = Value::from_iter(paths_of(declared).filter(|path| !is_loose(path)));
    is_changed
}

/// They come as one, as a list, or each under a name.
fn paths_of(declared: &Value) -> impl Iterator<Item = &str> {
    let by_name = declared.as_object().into_iter().flat_map(|named| named.values());
    texts(Some(declared)).chain(by_name.flat_map(|one| texts(one.get("source"))))
}

fn id(entry: &Value, marketplace: &str) -> String {
    format!("{}@{marketplace}", texts(entry.get("name")).next().unwrap_or_default())
}

/// Whether a plugin above `dir` says that it holds commands.
pub fn is_declared_as_commands(dir: &Path) -> bool {
    let declares = |plugin: Plugin| {
        COMMAND_FOLDERS.iter().any(|(kind, _)| plugin.folders(kind).iter().any(|it| it == dir))
    };
    plugins_above(dir).into_iter().any(declares)
}

/// What may stand before a colon in the name of the skill at `path`: its plugin, or the subfolder
/// that it belongs to.
pub fn qualifiers(path: &Path) -> Vec<String> {
    let is_usual = |dir: &Path| {
        dir.ends_with("skills") || COMMAND_FOLDERS.iter().any(|(it, _)| dir.ends_with(it))
    };
    let config = path.ancestors().find(|up| is_usual(up) && files::parent(up).ends_with(".claude"));
    if let Some(project) = config.and_then(|config| config.parent()?.parent()) {
        let inner = project.ancestors().filter_map(|up| project.strip_prefix(up).ok()?.to_str());
        // That is how it names the skills of the person's account.
        let synced = path.iter().any(|name| name == "synced").then_some("anthropic-skills");
        return inner.chain(synced).map(str::to_owned).collect();
    }
    let declarations = plugins_above(path).into_iter().flat_map(|plugin| plugin.declarations);
    let declared = declarations.filter_map(|it| Some(it.get("name")?.as_str()?.to_owned()));
    // A plugin that declares no name has its folder's, or in the cache that of the one above.
    let folders = path
        .ancestors()
        .filter(|up| !is_usual(up))
        .take(3)
        .filter_map(|up| Some(up.file_name()?.to_str()?.into()));
    declared.chain(folders).collect()
}

fn plugins_above(path: &Path) -> Vec<Plugin> {
    let read = |file: &Path| settings_or_null(file, &mut Vec::new());
    let mut plugins = Vec::new();
    for up in path.ancestors().filter(|up| up.join(".claude-plugin").is_dir()) {
        let catalogue = up.join(CATALOGUE);
        let mut located = entries(&catalogue, &read(&catalogue));
        located.push((up.to_owned(), Value::Null));
        for (dir, entry) in located.into_iter().filter(|(dir, _)| path.starts_with(dir)) {
            plugins.push(Plugin { declarations: [read(&dir.join(MANIFEST)), entry], dir });
        }
    }
    plugins
}

/// The entries of the catalogue in `file` that are folders beside it.
fn entries(file: &Path, catalogue: &Value) -> Vec<(PathBuf, Value)> {
    let beside = files::parent(file);
    let top = if beside.ends_with(".claude-plugin") { files::parent(beside) } else { beside };
    let root = texts(catalogue.pointer("/metadata/pluginRoot")).next().unwrap_or_default();
    let located = |entry: &Value| {
        let source = entry.get("source")?.as_str()?;
        let base = if source.starts_with('.') { top.to_owned() } else { top.join(root) };
        Some((base.join(source).components().collect(), entry.clone()))
    };
    catalogue
        .get("plugins")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(located)
        .collect()
}

/// Its own folder, the machine's, and those of the projects and the folders above them.
fn config_folders(folders: &Folders) -> BTreeSet<PathBuf> {
    let checkouts = folders.projects.iter().filter_map(|dir| main_checkout(dir));
    let projects =
        folders.upwards().chain([Path::new(MANAGED)]).map(Path::to_owned).chain(checkouts);
    projects.map(|dir| dir.join(".claude")).chain([Claude.folder(&folders.home)]).collect()
}

/// If `dir` is a linked worktree of git's. Claude Code takes from there what the worktree lacks.
pub fn main_checkout(dir: &Path) -> Option<PathBuf> {
    let link = fs::read_to_string(dir.join(".git")).ok()?;
    let own = dir.join(link.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let common = own.parent().filter(|it| it.ends_with(".git/worktrees"))?.parent()?;
    common.parent().map(Path::to_owned)
}

/// An organisation can forbid `--plugin-dir`, and Claude Code then does not start with one.
pub fn allows_plugin_folders(folders: &Folders) -> bool {
    let downloaded = Claude.folder(&folders.home).join("remote-settings.json");
    !managed_settings().iter().chain([&downloaded]).any(|file| {
        let settings = settings_or_null(file, &mut Vec::new());
        settings.get("disableSideloadFlags").is_some_and(|is| is == true)
    })
}

fn managed_settings() -> Vec<PathBuf> {
    let mut files = files::children(&Path::new(MANAGED).join("managed-settings.d"));
    files.push(Path::new(MANAGED).join("managed-settings.json"));
    files
}

fn members(object: &Value) -> Vec<(String, Value)> {
    object.as_object().cloned().into_iter().flatten().collect()
}
