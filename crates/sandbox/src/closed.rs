//! The view of a formal skill's command: its manifest and the base, and nothing else of the host.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use skillrein_core::{
    admitted::Admitted,
    base::{
        Error, Result,
        files::{self, children},
        home::resolve,
        walk::Walk,
    },
    gate::{Exposed, Matcher, Places, Program, base_reads},
    model::{Kind, PathGlob, PathPattern, Scope, certificate::BASE_PROGRAMS},
};

use super::{
    Environment, MAX_MATCHES, Staging, View,
    view::{Layer, expand},
    wire::Mount,
};

/// A writable folder within these is copied and not mounted, so that it can be removed or renamed.
const MAX_COPIED_FILES: usize = 500;
const MAX_COPIED_BYTES: u64 = 8 << 20;

/// What a closed view has besides its layers.
#[derive(Clone, Debug, Default)]
pub(super) struct Closed {
    pub programs: Vec<Program>,
    /// The skills' own folders, in which any program may be started.
    pub folders: Vec<PathBuf>,
    /// What the workspace's excerpt holds besides the patterns' matches.
    pub copied: Vec<PathBuf>,
}

impl View {
    /// Of this view, only what it keeps from commands carries over. `scratch` holds the private /tmp.
    pub fn close(
        &self,
        scratch: &Path,
        skills: &[&Admitted],
        grants: &[&Matcher],
        (places, environment): (&Places, &Environment),
        is_denied_program: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        files::private_dir(scratch)?;
        let (mut view, mut closed) = (Self::new(&self.home, scratch), Closed::default());
        view.memory_limit = self.memory_limit;
        for glob in base_reads() {
            expand(&glob).matches.iter().for_each(|path| view.show(path));
        }
        view.substitute("/etc/hosts".as_ref(), "127.0.0.1 localhost\n::1 localhost\n")?;
        view.substitute("/etc/resolv.conf".as_ref(), "nameserver 127.0.0.1\n")?;
        closed.programs = programs(grants, environment);
        closed.programs.retain(|it| !is_denied_program(&it.name) && !it.is_misnamed(places));
        for file in closed.programs.iter().flat_map(|program| program.files(places)) {
            view.show(&file);
        }

        view.stage_empty(&places.workspace);
        for grant in grants {
            view.show_grant(grant, &places.workspace, &mut closed.copied)?;
        }
        let is_granted = |path: &Path| {
            let mut readable =
                grants.iter().filter(|it| it.capability.kind().includes(Kind::FsRead));
            readable.any(|it| it.paths.as_ref().is_some_and(|glob| glob.matches(path)))
        };
        for (at, layer) in &self.layers {
            match layer {
                Layer::Hidden => view.hide(at),
                Layer::Veil => _ = view.layers.entry(at.clone()).or_insert(Layer::Veil),
                Layer::Pinned(..) if is_granted(at) => view.put(at, layer.clone()),
                Layer::Pinned(bytes, _) => view.show_admitted(at, bytes, grants),
                _ => {}
            }
        }
        // Read-only, or a command could put any program there.
        for skill in skills {
            view.route(&skill.dir().named);
            for folder in skill.folders() {
                if !matches!(view.layers.get(folder), Some(Layer::Hidden | Layer::Link(_))) {
                    view.layers.remove(folder);
                    view.lend(skill.bytes(), folder, false);
                    closed.folders.push(folder.to_owned());
                }
            }
        }
        view.closed = Some(closed);
        Ok(view)
    }

    /// Takes back what was lent at this path.
    pub fn leave_out(&mut self, path: &Path) {
        self.layers.remove(path);
    }

    /// Has a closed view's command find this folder of the workspace, though nothing in it.
    pub fn keep_folder(&mut self, folder: &Path) {
        self.closed.iter_mut().for_each(|closed| closed.copied.push(resolve(folder)));
    }

    /// Where grants reach into a folder of skills, they find only the admitted `bytes`.
    fn show_admitted(&mut self, at: &Path, bytes: &Path, grants: &[&Matcher]) {
        let readable = grants.iter().filter(|it| it.capability.kind().includes(Kind::FsRead));
        let globs = readable.flat_map(|it| &it.paths).filter(|glob| glob.reaches_into(at));
        let mut matches = Vec::from_iter(globs.flat_map(|glob| expand(glob).matches));
        matches.retain(|path| path.starts_with(at));
        if !matches.is_empty() {
            self.layers
                .retain(|path, layer| !path.starts_with(at) || matches!(layer, Layer::Hidden));
            self.shut(at);
        }
        for path in matches {
            let admitted = resolve(bytes).join(path.strip_prefix(at).unwrap_or(&path));
            if admitted.canonicalize().is_ok_and(|real| real == admitted) {
                self.lend(&admitted, &path, false);
            }
        }
    }

    fn show_grant(
        &mut self,
        grant: &Matcher,
        workspace: &Path,
        copied: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let (Some(glob), kind) = (&grant.paths, grant.capability.kind()) else { return Ok(()) };
        // The workspace's links are untrusted, so a grant does not lead through one.
        if glob.base.parent().is_some_and(|up| resolve(up) != up) {
            return Ok(());
        }
        let is_inside = glob.base.starts_with(workspace);
        let folder = glob.base.ancestors().find(|up| is_folder(up));
        copied.extend(folder.filter(|_| is_inside).map(Path::to_owned));
        if !kind.includes(Kind::FsRead) {
            return Ok(());
        }
        let matches = expand(glob).matches;
        if matches.len() > MAX_MATCHES {
            let capability = &grant.capability;
            return Err(Error::input(format!(
                "{capability} matches more than {MAX_MATCHES} paths"
            ))
            .help("grant their folders instead, and prove the skill again"));
        }
        match kind {
            _ if is_inside => {}
            Kind::FsRead => self.grant_read(glob),
            _ => self.grant_write(glob),
        }
        if is_inside {
            self.put(workspace, Layer::Partial(vec![glob.clone()]));
        }
        for folder in matches.iter().filter(|path| path.starts_with(workspace) && is_folder(path)) {
            let is_copied = is_inside && kind == Kind::FsWriteIrrev && folder != workspace;
            match is_copied.then(|| few_entries(folder)).flatten() {
                Some(entries) => copied.extend(entries),
                None => self.stage(folder),
            }
        }
        Ok(())
    }
}

impl Staging {
    /// What the mounts that were planned really expose, if the view is closed. It is read from them, and
    /// not from what the view was meant to be.
    pub fn exposed(&self) -> Option<Exposed> {
        let programs = self.view.closed.as_ref()?.programs.clone();
        let mut exposed = Exposed { programs, ..Exposed::default() };
        let states = [self.view.home.state.clone(), resolve(&self.view.home.state)];
        let is_ours = |from: &Path| states.iter().any(|state| from.starts_with(state));
        for (at, mount) in &self.mounts {
            match mount {
                Mount::Empty | Mount::Shut | Mount::Link { .. } => {}
                Mount::Bind { from, .. } if is_ours(from) => {}
                Mount::Bind { from, writable: true } => exposed.writable.push(from.0.clone()),
                Mount::Overlay { lower, .. } if is_ours(lower) => {
                    for entry in Walk::new(lower) {
                        let path = match entry {
                            Ok(entry) if is_folder(&lower.join(&entry.path)) => continue,
                            Ok(entry) => at.join(entry.path),
                            Err(unlisted) => at.join(unlisted.path),
                        };
                        let is_covered = self.mount_points().any(|point| point == path);
                        exposed.readable.extend((!is_covered).then_some(path));
                    }
                }
                Mount::Bind { from, .. }
                | Mount::Sealed { from }
                | Mount::Overlay { lower: from, .. } => {
                    exposed.readable.push(from.0.clone());
                }
                Mount::Shared => exposed.readable.push(at.clone()),
            }
        }
        Some(exposed)
    }
}

/// Where a bare name is looked for. A version manager's shims start many other programs, so they are
/// passed over.
pub fn program_folders(environment: &Environment) -> impl Iterator<Item = PathBuf> {
    let all = environment.paths("PATH").chain(["/usr/bin", "/bin"].map(PathBuf::from));
    all.filter(|folder| !folder.ends_with("shims"))
}

fn programs(grants: &[&Matcher], environment: &Environment) -> Vec<Program> {
    let granted = grants.iter().filter_map(|grant| match grant.capability.scope() {
        Scope::Names(names) if grant.capability.kind() == Kind::SpawnProc => Some(names),
        _ => None,
    });
    let (folders, mut found) = (Vec::from_iter(program_folders(environment)), Vec::new());
    let named = |name: &str| {
        let program = |folder: &PathBuf| Program { name: name.to_owned(), path: folder.join(name) };
        Vec::from_iter(folders.iter().map(program))
    };
    found.extend(BASE_PROGRAMS.into_iter().flat_map(named));
    for names in granted {
        let (text, start) = (names.as_str(), found.len());
        if text.starts_with('/') {
            let place = |it: PathPattern| -> PathGlob { it.place("/".as_ref(), "/".as_ref()) };
            let paths = text.parse().map(place).map(|glob| expand(&glob).matches);
            let program = |path: PathBuf| Program { name: path.display().to_string(), path };
            found.extend(paths.unwrap_or_default().into_iter().map(program));
        } else if text.contains('*') {
            for path in folders.iter().flat_map(|folder| children(folder)) {
                let name = path.file_name().unwrap_or_default().display().to_string();
                found.push(Program { name, path });
            }
        } else if !text.contains('/') {
            found.extend(named(text));
        }
        found.extract_if(start.., |program| !names.matches(&program.name)).for_each(drop);
    }
    found.retain(|program| is_program(&program.path));
    found
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|meta| meta.is_dir())
}

/// All that is under the folder, unless that is much.
fn few_entries(folder: &Path) -> Option<Vec<PathBuf>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for entry in Walk::new(folder) {
        let path = folder.join(entry.ok()?.path);
        let meta = path.symlink_metadata().ok()?;
        bytes += meta.len();
        // A folder's copy has its mode from the start, and so must be writable.
        let is_shut = meta.is_dir() && meta.permissions().readonly();
        if is_shut || entries.len() >= MAX_COPIED_FILES || bytes > MAX_COPIED_BYTES {
            return None;
        }
        entries.push(path);
    }
    Some(entries)
}

#[cfg(test)]
mod tests {
    use skillrein_core::{
        base::home::Home,
        gate::{Active, Closing, Table},
        model::{Level, Profile},
    };

    use super::*;

    type Fault<'a> = &'a dyn Fn(&mut View);

    #[test]
    fn each_fault_in_a_plan_is_caught_with_a_counterexample() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let at = |path: &str| root.join(path);
        for file in ["w/notes/a.md", "w/notes/b.txt", "w/src/c", "h/.ssh/key"] {
            fs::create_dir_all(files::parent(&at(file))).unwrap();
            fs::write(at(file), "text").unwrap();
        }
        let home = Home { user: at("h"), config: at("config"), state: at("state") };
        let places = Places::new(at("w"), at("h"), Box::leak(Box::default()));
        let caps = ["fs.read(notes/*.md)", "spawn.proc(cat)"].map(|it| it.parse().unwrap());
        let skill =
            Active::approved("s".parse().unwrap(), Level::Formal, Default::default(), caps.into());
        let table = Table::new(Profile::Open, places.clone(), vec![skill], &[], |it, _| vec![it]);
        let table = table.closing(Closing::Trial);
        let environment = Environment::filter(Vec::new(), Profile::Open, |_| false);
        let prove = |fault: Fault<'_>| {
            let (scratch, grants) = (at("state/scratch"), Vec::from_iter(table.granted()));
            let open = View::new(&home, &scratch);
            let mut view =
                open.close(&scratch, &[], &grants, (&places, &environment), |_| false).unwrap();
            fault(&mut view);
            let folder = tempfile::tempdir_in(&scratch).unwrap();
            let staging = view.prepare(folder.path(), &at("state/caches")).unwrap();
            table.prove(staging.exposed().as_ref()).err()
        };
        assert_eq!(prove(&|_| ()), None);

        let wider = "notes/*".parse::<PathPattern>().unwrap().place(&at("w"), &at("h"));
        let curl = Program { name: "curl".to_owned(), path: "/usr/bin/curl".into() };
        let faults: [(Fault<'_>, &str); 8] = [
            (&|view| view.stage(&at("w")), "fs.read(./)"),
            (&|view| view.stage(&at("w/src")), "fs.read(./src)"),
            (&|view| view.put(&at("w"), Layer::Partial(vec![wider.clone()])), "./notes/b.txt"),
            (&|view| view.keep_folder(&at("w/src/c")), "fs.read(./src/c)"),
            (&|view| view.show("/etc".as_ref()), "fs.read(/etc)"),
            (&|view| view.lend(&at("h/.ssh"), "/mnt".as_ref(), false), "fs.read(~/.ssh)"),
            (&|view| view.lend(&at("w/notes"), "/mnt".as_ref(), true), "fs.write.irrev(./notes)"),
            (&|view| view.closed.as_mut().unwrap().programs.push(curl.clone()), "spawn.proc(curl)"),
        ];
        for (fault, counterexample) in faults {
            let why = prove(fault).unwrap_or_default();
            assert!(why.contains(counterexample), "{counterexample}: {why}");
        }
    }
}
