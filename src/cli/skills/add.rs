//! `skillrein add`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    base::{Context, Error, Result, files, text::say},
    lock::{Locked, Project, Request, Root},
    model::SkillName,
    skill::{Tree, is_skill_md},
};

use super::desk::{Desk, each};
use crate::{
    cli::{Exit, vet::ReviewArgs},
    install::{Candidate, Foreign, Imported, Offer},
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
    let mut desk = Desk::open()?;
    let source = Path::new(&args.source);
    let typed = match source.file_name() {
        Some(name) if is_skill_md(name) && source.is_file() => {
            &files::parent(source).display().to_string()
        }
        _ if source.is_file() => return import(&mut desk, source, args),
        _ => &args.source,
    };
    let mut request = Request::typed(typed, &Project::cwd()?, &desk.installer.project.dir)?;
    request.reference = args.reference.clone().or(request.reference);
    let offer = fetch(&mut desk, &request)?;
    let chosen = match (args.skills.as_slice(), offer.all()?) {
        ([], all) if args.all || all.len() == 1 => all,
        ([], all) => return Err(offer.ask_to_choose(format!("{typed} holds {} skills", all.len()))),
        (names, _) => names.iter().map(|name| offer.choose(name)).collect::<Result<_>>()?,
    };
    let chosen = Vec::from_iter(chosen.into_iter().map(Path::to_owned));
    Ok(each(chosen, |path| {
        let candidate = fetch(&mut desk, &request)?.take(&path, None)?;
        add(&mut desk, &candidate, None, args)
    }))
}

fn fetch<'a>(desk: &'a mut Desk, request: &Request) -> Result<&'a Offer> {
    let is_git = Offer::is_git(&request.source, &desk.installer.project.dir);
    desk.installer.fetch(request.clone(), is_git)
}

/// `held` are the folders in which another tool says that it put this very skill.
fn add(
    desk: &mut Desk,
    candidate: &Candidate,
    held: Option<BTreeSet<Root>>,
    args: &Args,
) -> Result<()> {
    let (name, project) = (&candidate.skill.name, &desk.installer.project);
    let entry = project.get(name).cloned();
    let is_a_version = |old: &&Locked| {
        desk.is_same_source(&old.source, &candidate.source) && old.path == candidate.path
    };
    let before = entry.as_ref().filter(is_a_version);
    let mut into =
        BTreeSet::from_iter(args.into.iter().chain(entry.iter().flat_map(|it| &it.into)).cloned());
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
    let ours = entry.iter().flat_map(|it| &it.into).chain(held.iter().flatten());
    let ours = project.places(name, ours)?;
    for place in project.places(name, &into)? {
        let is_other = || Tree::read(&place.path).ok() != Tree::read(&candidate.skill.path).ok();
        let is_ours = ours.iter().any(|it| it.path == place.path);
        if !args.replace && !is_ours && place.path.symlink_metadata().is_ok() && is_other() {
            return taken(format!("{} already holds another skill", desk.short(&place.path)?));
        }
    }
    desk.adopt(candidate, into, before, &args.review)
}

fn import(desk: &mut Desk, file: &Path, args: &Args) -> Result<Exit> {
    if args.reference.is_some() {
        return Err(Error::input(
            "--ref does not apply to a lock file, whose entries have their own",
        ));
    }
    let file = file.canonicalize().at("open", file)?;
    let project = &desk.installer.project.dir;
    let usual =
        Foreign::usual(project, &desk.operator.home).into_iter().find(|(it, _)| *it == file);
    let foreign = Foreign::read(&file, usual.map_or_else(|| base_of(&file), |(_, base)| base))?;
    let Foreign { base, mut skills, .. } =
        foreign.ok_or_else(|| Error::input("the file is gone"))?;
    if let Some(name) = args.skills.iter().find(|name| skills.iter().all(|it| it.name != **name)) {
        return Err(Error::input(format!("{} has no skill named {name}", file.display())));
    }
    skills.retain(|it| args.skills.is_empty() || args.skills.contains(&it.name));
    // Skills of one source come together, and so share one fetch.
    skills.sort_by(|a, b| a.claim.cmp(&b.claim));
    if skills.is_empty() {
        say!("{} lists no skills", file.display());
    }
    Ok(each(&skills, |it| import_one(desk, it, &base, args)))
}

/// The folder that a lock file is about: its own, or the one above its tool's hidden folder.
fn base_of(file: &Path) -> PathBuf {
    let dir = files::parent(file);
    let is_tools = dir.ends_with(".clawhub") || dir.ends_with(".agents");
    if is_tools { files::parent(dir) } else { dir }.to_owned()
}

fn import_one(desk: &mut Desk, it: &Imported, base: &Path, args: &Args) -> Result<()> {
    let project = desk.installer.project.dir.clone();
    let name: SkillName = it.name.parse().map_err(Error::input)?;
    let candidate = match it.request(base, &project).transpose()? {
        Some(request) => {
            let offer = fetch(desk, &request)?;
            offer.take(offer.locate(it.path.as_deref(), &it.name)?, Some(&name))?
        }
        None => {
            say!("{name} came from {}, so the installed copy is its source", it.claim);
            desk.installer
                .fetch(it.installed(base, &project)?, false)?
                .take(Path::new(""), Some(&name))?
        }
    };
    let is_held =
        |root: &Root| base == project && project.join(root.path()).join(&it.name).exists();
    add(desk, &candidate, Some(Root::all(&AGENT_FILES).filter(is_held).collect()), args)
}
