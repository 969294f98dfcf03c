//! `skillrein add`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    base::{
        Context, Error, Result, files,
        text::{abridge, count, note, say},
    },
    lock::{Locked, Project, Request, Root},
    model::SkillName,
    skill::{Tree, is_skill_md},
};

use super::{install::review_and_install, status::Paths};
use crate::{
    cli::{Exit, each, vet::ReviewArgs},
    install::{Candidate, Extent, FetchedSource, ForeignEntry, ForeignLock, Installer},
};

/// Between them, these reach every agent.
const DEFAULT_ROOTS: [&str; 2] = [".agents/skills", ".claude/skills"];

fn skill_folder(text: &str) -> Result<Root, String> {
    Root::from(PathBuf::from(text)).known(&AGENT_FILES)
}

#[derive(clap::Args)]
pub struct Args {
    /// A git URL, a folder, or another tool's lock file to take sources from
    source: String,
    /// Which of the source's skills, by name or path
    #[arg(long = "skill", value_name = "NAME")]
    skills: Vec<String>,
    /// Every skill in the source
    #[arg(long, conflicts_with = "skills")]
    all: bool,
    /// A branch, tag or commit [default: the default branch]
    #[arg(long = "ref", value_name = "REF")]
    reference: Option<String>,
    /// An agent's skill folder [default: .agents/skills and .claude/skills]
    #[arg(long, value_name = "DIR", value_parser = skill_folder)]
    into: Vec<Root>,
    /// Take the place of another skill of the same name
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    review: ReviewArgs,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut installer = Installer::open()?;
    let source = Path::new(&args.source);
    let typed = match source.file_name() {
        Some(name) if is_skill_md(name) && source.is_file() => {
            &files::parent(source).display().to_string()
        }
        _ if source.is_file() => return import(&mut installer, source, args),
        _ => &args.source,
    };
    let mut request = Request::typed(typed, &Project::cwd()?, &installer.project.dir)?;
    request.reference = args.reference.clone().or(request.reference);
    let fetched = fetch(&mut installer, &request)?;
    let is_found = match args.skills.as_slice() {
        [] => !args.all && fetched.has(None),
        names => names.iter().all(|name| fetched.has(Some(name))),
    };
    // Submodules are on other servers, and most hold no skill, so they are fetched only at need.
    let unfetched = if is_found { Vec::new() } else { fetched.fetch_submodules() };
    let missed = each(unfetched, Err);
    let chosen = Vec::from_iter(choose(fetched, typed, args)?.into_iter().map(Path::to_owned));
    let added = each(chosen, |path| {
        let candidate = fetch(&mut installer, &request)?.take(&path, None, Extent::Whole)?;
        add(&mut installer, &candidate, None, args)
    });
    Ok(if args.all { added.max(missed) } else { added })
}

fn choose<'a>(fetched: &'a FetchedSource, typed: &str, args: &Args) -> Result<Vec<&'a Path>> {
    let (all, namesakes) = fetched.all()?;
    if !args.skills.is_empty() {
        return args.skills.iter().map(|name| fetched.choose(name)).collect();
    }
    match all.split_first() {
        _ if args.all => {
            if !namesakes.is_empty() {
                let paths = abridge(namesakes.iter().map(|path| path.display().to_string()), 3);
                note!("note: left out, since another skill has the name: {}", paths.join(", "));
            }
            Ok(all)
        }
        Some((outer, rest)) if rest.iter().all(|path| path.starts_with(outer)) => {
            if !rest.is_empty() {
                let more = count(rest.len(), "other skill");
                note!("note: this skill holds {more}; --all also installs each by itself");
            }
            Ok(vec![outer])
        }
        _ => Err(fetched.ask_to_choose(format!("{typed} holds {} skills", all.len()))),
    }
}

fn fetch<'a>(installer: &'a mut Installer, request: &Request) -> Result<&'a mut FetchedSource> {
    let is_git = FetchedSource::is_git(&request.source, &installer.project.dir);
    installer.fetch(request.clone(), is_git)
}

/// `held` are the folders in which another tool says that it put this very skill.
fn add(
    installer: &mut Installer,
    candidate: &Candidate,
    held: Option<BTreeSet<Root>>,
    args: &Args,
) -> Result<()> {
    let (name, project) = (&candidate.skill.name, &installer.project);
    let entry = project.get(name).cloned();
    let is_a_version = |old: &&Locked| {
        let [was, is] = [&old.source, &candidate.source].map(|it| it.identity(&project.dir));
        match (&old.commit, &candidate.commit) {
            // Whether a plain folder is named by itself depends on its links.
            (None, None) => was.join(&old.path) == is.join(&candidate.path),
            _ => was == is && old.path == candidate.path,
        }
    };
    let before = entry.as_ref().filter(is_a_version);
    let mut into = BTreeSet::from_iter(
        args.into.iter().chain(entry.iter().flat_map(|entry| &entry.into)).cloned(),
    );
    into.extend(held.iter().flatten().cloned());
    if into.is_empty() {
        into.extend(DEFAULT_ROOTS.map(|root| Root::from(PathBuf::from(root))));
    }

    let taken = |what: String| {
        Err(Error::check(what)
            .help("add --replace to put this one in its place; no approval carries over"))
    };
    if let Some(old) = entry.as_ref().filter(|_| before.is_none() && !args.replace) {
        return taken(format!("{name} is already installed, from {}", old.describe()));
    }
    let ours = entry.iter().flat_map(|entry| &entry.into).chain(held.iter().flatten());
    let ours = project.places(name, ours)?;
    for place in project.places(name, &into)? {
        let is_other = || Tree::read(&place.path).ok() != Tree::read(&candidate.skill.path).ok();
        let is_ours = ours.iter().any(|own| own.path == place.path);
        if !args.replace && !is_ours && place.path.symlink_metadata().is_ok() && is_other() {
            let place = Paths::new(&installer.operator.home)?.short(&place.path);
            return taken(format!("{place} already holds another skill"));
        }
    }
    review_and_install(installer, candidate, into, before, &args.review)
}

fn import(installer: &mut Installer, file: &Path, args: &Args) -> Result<Exit> {
    if args.reference.is_some() {
        return Err(Error::input(
            "--ref does not apply to a lock file, whose entries have their own",
        ));
    }
    let file = file.canonicalize().at("open", file)?;
    let project = &installer.project.dir;
    let usual = ForeignLock::usual(project, &installer.operator.home)
        .into_iter()
        .find(|(usual, _)| *usual == file);
    let foreign = ForeignLock::read(&file, usual.map_or_else(|| base_of(&file), |(_, base)| base));
    if foreign.is_err() && file.extension().is_none_or(|end| end != "json") {
        return Err(Error::input(format!("{} is neither a folder nor a lock file", args.source))
            .help("if it is an archive, unpack it and add the folder"));
    }
    let ForeignLock { base, mut skills, .. } =
        foreign?.ok_or_else(|| Error::input("the file is gone"))?;
    if let Some(name) =
        args.skills.iter().find(|name| skills.iter().all(|entry| entry.name != **name))
    {
        return Err(Error::input(format!("{} has no skill named {name}", file.display())));
    }
    skills.retain(|entry| args.skills.is_empty() || args.skills.contains(&entry.name));
    // Skills of one source come together, and so share one fetch.
    skills.sort_by(|a, b| a.claim.cmp(&b.claim));
    if skills.is_empty() {
        say!("{} lists no skills", file.display());
    }
    Ok(each(&skills, |entry| import_one(installer, entry, &base, args)))
}

/// The folder that a lock file is about: its own, or the one above its tool's hidden folder.
fn base_of(file: &Path) -> PathBuf {
    let dir = files::parent(file);
    let is_tools = dir.ends_with(".clawhub") || dir.ends_with(".agents");
    if is_tools { files::parent(dir) } else { dir }.to_owned()
}

fn import_one(
    installer: &mut Installer,
    entry: &ForeignEntry,
    base: &Path,
    args: &Args,
) -> Result<()> {
    let project = installer.project.dir.clone();
    let name: SkillName = entry.name.parse().map_err(Error::input)?;
    let candidate = match entry.request(base, &project).transpose()? {
        Some(request) => {
            let extent = Extent::unvouched(FetchedSource::is_git(&request.source, &project));
            let fetched = fetch(installer, &request)?;
            let path = fetched.locate(entry.path.as_deref(), &entry.name)?.to_owned();
            fetched.take(&path, Some(&name), extent)?
        }
        None => {
            say!("{name} came from {}, so the installed copy is its source", entry.claim);
            installer.fetch(entry.installed(base, &project)?, false)?.take(
                Path::new(""),
                Some(&name),
                Extent::Committed,
            )?
        }
    };
    let is_held =
        |root: &Root| base == project && project.join(root.path()).join(&entry.name).exists();
    add(installer, &candidate, Some(Root::all(&AGENT_FILES).filter(is_held).collect()), args)
}
