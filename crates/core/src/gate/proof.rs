//! The checker: what the gate and the sandbox really give a formal skill here, against its manifest.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use super::{Active, Matcher, Obligation, Places, Setup, Table};
use crate::{
    admitted::Admitted,
    base::home::{escapes_by_link, resolve},
    model::{
        Capability, Kind, PathGlob, PathPattern,
        certificate::{BASE_LIBRARIES, BASE_PROGRAMS, BASE_READS, check_narrow},
    },
};

/// What a closed sandbox that has been built lets its command do with the host's files.
#[derive(Clone, Debug, Default)]
pub struct Exposed {
    /// Each with all that is under it.
    pub readable: Vec<PathBuf>,
    /// The same, for writes that would not be held back for the gate.
    pub writable: Vec<PathBuf>,
    pub programs: Vec<Program>,
}

#[derive(Clone, Debug)]
pub struct Program {
    /// What a capability calls it.
    pub name: String,
    /// Where it was found, before any link is followed.
    pub path: PathBuf,
}

impl Program {
    /// A link in the workspace leads from its name to another program. A version's digits may differ,
    /// as in a virtual environment.
    pub fn is_misnamed(&self, places: &Places) -> bool {
        let stem = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').to_owned()
        };
        escapes_by_link(&self.path, &places.workspace)
            && stem(&resolve(&self.path)) != stem(&self.path)
    }

    fn matcher(&self, places: &Places) -> Matcher {
        match self.is_misnamed(places) {
            true => Matcher::of_program(&resolve(&self.path).to_string_lossy()),
            false => Matcher::of_program(&self.name),
        }
    }

    /// Its own file and libraries. What lies in the workspace is shown only by a grant to read it.
    pub fn files(&self, places: &Places) -> Vec<PathBuf> {
        let (real, mut files) = (resolve(&self.path), Vec::new());
        for folder in [&self.path, &real].into_iter().filter_map(|it| it.parent()) {
            let prefix = folder.parent().filter(|it| folder.ends_with("bin") && *it != places.home);
            files.extend(prefix.iter().flat_map(|it| BASE_LIBRARIES.map(|part| it.join(part))));
        }
        files.retain(|file| !escapes_by_link(file, &places.workspace));
        files.push(self.path.clone());
        let is_apart = |file: &PathBuf| {
            let real = resolve(file);
            !real.starts_with(&places.workspace) && !places.workspace.starts_with(&real)
        };
        files.retain(is_apart);
        files
    }
}

/// Where the base's paths are on this machine.
pub fn base_reads() -> impl Iterator<Item = PathGlob> {
    let place = |pattern: PathPattern| pattern.place(Path::new("/"), Path::new("/"));
    BASE_READS.split(' ').filter_map(|text| text.parse().ok()).map(place)
}

fn base() -> &'static [Matcher] {
    static BASE: LazyLock<Vec<Matcher>> = LazyLock::new(|| {
        let resolved = |mut glob: PathGlob| {
            glob.base = resolve(&glob.base);
            Matcher::of_glob(Kind::FsRead, glob)
        };
        base_reads().map(resolved).chain(BASE_PROGRAMS.map(Matcher::of_program)).collect()
    });
    &BASE
}

impl Matcher {
    fn of_glob(kind: Kind, glob: PathGlob) -> Self {
        Self { capability: Capability::of_root(kind), paths: Some(glob) }
    }

    fn of_tree(kind: Kind, path: &Path) -> Self {
        Self::of_glob(kind, PathGlob::tree(path))
    }

    fn of_program(name: &str) -> Self {
        Self { capability: Capability::of_program(name), paths: None }
    }
}

impl Setup {
    /// For a skill that is being loaded. The error is why its proof does not hold on this machine.
    pub fn check_proof(&self, skill: &Admitted) -> Result<(), String> {
        let Places { workspace, home, .. } = &self.places;
        skill.capabilities().try_for_each(|it| check_narrow(it, workspace, home))?;
        // Rules and labels add no grant, and placing them again for each skill would slow the start.
        let (active, forms) =
            (vec![Active::admitted(skill)], |it, restricts| self.forms(it, restricts));
        Table::new(self.profile, self.places.clone(), active, &[], forms).prove(None).map(drop)
    }
}

impl Table {
    /// Shows that the acting skills' permissions, and the sandbox that is `exposed`, lie within their
    /// manifests and the base. The error has a counterexample.
    pub fn prove(&self, exposed: Option<&Exposed>) -> Result<Vec<Obligation>, String> {
        let (places, mut obligations) = (self.places(), Vec::new());
        for manifest in self.bounding_manifests() {
            let outer = Vec::from_iter(manifest.into_iter().map(|it| places.matcher(it.clone())));
            let claim = "the gate grants nothing beyond the manifest and the base";
            let mut gate = Obligation { claim, inner: self.granted().cloned().collect(), outer };
            // This runs at each load, and needs the base only where a link leads into it.
            if exposed.is_none() && gate.check().is_ok() {
                continue;
            }
            gate.outer.extend_from_slice(base());
            let mut outer = gate.outer.clone();
            obligations.push(gate);
            let Some(Exposed { readable, programs, .. }) = exposed else { continue };
            let of_programs = programs.iter().flat_map(|program| program.files(places));
            outer.extend(of_programs.map(|file| Matcher::of_tree(Kind::FsRead, &resolve(&file))));
            let reads = readable.iter().map(|path| Matcher::of_tree(Kind::FsRead, path));
            obligations.push(Obligation {
                claim: "the sandbox shows and starts nothing beyond the manifest and the base",
                inner: reads.chain(programs.iter().map(|it| it.matcher(places))).collect(),
                outer,
            });
        }
        obligations.extend(
            exposed.map(|exposed| Obligation {
                claim: "the sandbox lets no write past the gate",
                inner: exposed
                    .writable
                    .iter()
                    .map(|it| Matcher::of_tree(Kind::FsWriteIrrev, it))
                    .collect(),
                outer: Vec::new(),
            }),
        );
        for obligation in &obligations {
            obligation.check().map_err(|breach| {
                let (claim, call) = (obligation.claim, breach.describe(places));
                format!("the claim that {claim} fails for {call}")
            })?;
        }
        Ok(obligations)
    }
}
