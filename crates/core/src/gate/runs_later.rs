//! What a file that a skill writes may do later, outside the sandbox, as far as its name tells.

use std::path::{Path, PathBuf};

use super::{Guard, Places};
use crate::model::NameList;

/// They run without being named, or name a program that does. Each counts at any depth, with
/// everything under it.
static RUN_UNASKED: NameList = NameList::new("
    conftest.py sitecustomize.py usercustomize.py setup.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini
    noxfile.py toxfile.py .pdbrc .python-version pip.conf uv.toml .condarc .pdm-python
    .npmrc .yarnrc .yarnrc.yml .yarn/releases .yarn/plugins .pnpmfile.* .pnp.cjs .pnp.loader.mjs bunfig.toml
    binding.gyp .mocharc* jest.config.* vitest.config.* vitest.workspace.* eslint.config.* .eslintrc.js
    .eslintrc.cjs prettier.config.* .prettierrc.*js .prettierrc.*ts .lintstagedrc* lint-staged.config.*
    .cargo/config .cargo/config.toml rust-toolchain rust-toolchain.toml build.rs .config/nextest.toml rust-analyzer.toml
    go.work lefthook.* .lefthook* lefthook-local.*
    gnumakefile .bazelrc .bazeliskrc tools/bazel cmakeuserpresets.json .gdbinit .lldbinit
    .mvn mvnw gradlew gradle/wrapper buildsrc directory.build.* nuget.config
    .bundle/config .rspec .irbrc .pryrc .rprofile .ghci .proverc
    mise.toml mise.*.toml .mise.toml .mise.*.toml .mise mise/config.*toml mise/conf.d .config/mise .config/mise.toml
    .tool-versions .rtx.toml devbox.json .direnv .autoenv .autoenv.zsh *.code-workspace .helix .lazy.lua
    .gitmodules .lfsconfig compose.override.y*ml docker-compose.override.y*ml
    .github/workflows .github/actions .gitea/workflows .forgejo/workflows .gitlab-ci.yml .circleci
    .buildkite .travis.yml .drone.yml .woodpecker .woodpecker.y*ml .cirrus.yml .teamcity .semaphore jenkinsfile
    azure-pipelines.y*ml bitbucket-pipelines.yml appveyor.yml .appveyor.yml cloudbuild.y*ml buildspec.yml
    .readthedocs.y*ml .gitpod.yml");

/// Folders whose `bin` is put on PATH, besides those that a session finds on its machine.
static ENVIRONMENTS: NameList = NameList::new(".venv* venv* .env env .virtualenv .conda vendor");
/// Python runs these whenever it starts.
static PYTHON_START_UP: NameList = NameList::new("*.pth *.start sitecustomize* usercustomize*");
/// No package has a reason to bring a program that stands in for one of these.
static SYSTEM_PROGRAMS: NameList = NameList::new(
    "sh bash zsh fish dash env git gh ssh scp sudo su gpg ls cat cp mv rm mkdir chmod grep rg sed \
    awk find less man tar curl wget make cc gcc clang ld cargo go docker kubectl vi vim nano skillrein",
);

/// Those that fill a dependency folder, or make one.
static PACKAGE_MANAGERS: NameList = NameList::new(
    "npm npx pnpm yarn bun deno corepack pip pip3* uv poetry pdm pipenv hatch virtualenv venv ensurepip \
    conda mamba micromamba composer",
);

/// The extensions of documents, images, sounds, fonts, archives and data.
static INERT: NameList = NameList::new(
    "md markdown txt text rst adoc org tex bib pdf doc docx dotx xls xlsx xlsm xltx ppt pptx potx odt ods odp \
    odg rtf epub html htm css eml ics vcf srt vtt png jpg jpeg gif webp avif heic bmp tif tiff ico svg eps emf wmf wdp \
    ppm psd mmd dot drawio excalidraw mp3 wav flac ogg opus m4a aac mid mp4 mov webm mkv avi ttf otf odttf fntdata woff woff2 \
    zip tar gz tgz bz2 xz zst 7z skill json jsonl ndjson geojson xml xsd rels vml csv tsv parquet arrow npy npz h5 db \
    sqlite sqlite3 db-wal db-shm db-journal sqlite-wal sqlite-shm sqlite-journal dat bin log out err tmp bak \
    old orig diff patch sha256 stl obj gltf glb",
);
/// Tools' configuration and pytest's doctests, although the extension is that of data, or there is none.
static CONFIGURATION: NameList = NameList::new(
    "package.json package-lock.json npm-shrinkwrap.json composer.json deno.json tsconfig*.json \
    jsconfig*.json *.config.json *config.xml appsettings*.json launchsettings.json global.json biome.json turbo.json \
    nx.json project.json lerna.json angular.json nodemon.json vercel.json firebase.json renovate.json cdk.json \
    cmakepresets.json compile_commands.json pyrightconfig.json vcpkg.json pom.xml build.xml phpunit.xml \
    test*.txt entry_points.txt requirements*.txt constraints*.txt cmakelists.txt cmakecache.txt conanfile.txt compile_flags.txt \
    build workspace configure sconstruct sconscript kbuild pkgbuild codeowners",
);

impl Places {
    /// The guard for a file that a skill writes at `path`, which is absolute. `is_program` is what its
    /// mode says. A link also counts where it stands in for a folder.
    pub fn guard_for_skill(&self, path: &Path, is_program: bool, is_link: bool) -> Guard {
        let inside = path.strip_prefix(&self.project).unwrap_or(path).to_string_lossy();
        let inside = inside.to_ascii_lowercase();
        let names = Vec::from_iter(inside.split('/'));
        let is_installed =
            names.iter().any(|name| matches!(*name, "node_modules" | "site-packages"));
        let is_environment = |name: &str| ENVIRONMENTS.has(name);
        match names.as_slice() {
            [.., "node_modules", ".bin", program] => self.guard_for_program(program),
            [.., folder, "bin", program] if is_environment(folder) => {
                self.guard_for_program(program)
            }
            [.., "site-packages", file] if PYTHON_START_UP.has(file) => Guard::Install,
            [.., "site-packages", package, _] if PYTHON_START_UP.has(package) => Guard::Install,
            [.., "site-packages"] if is_link => Guard::Install,
            // The folder that it leads to may hold a `git`.
            [.., "node_modules", ".bin"] | [.., "node_modules"] if is_link => Guard::Protected,
            [.., folder, "bin"] | [.., folder] if is_link && is_environment(folder) => {
                if is_installed {
                    Guard::Install
                } else {
                    Guard::Protected
                }
            }
            // Pytest passes over `node_modules` by its name, and not over this.
            _ if names.contains(&"site-packages") && runs_unasked(&names, is_link) => {
                Guard::Install
            }
            _ if is_installed => Guard::Code,
            // A module of this name is no build script, unless a `Cargo.toml` lies beside it.
            [.., "build.rs"] if names.contains(&"src") => Guard::Code,
            _ if runs_unasked(&names, is_link) || takes_precedence(path) => Guard::Protected,
            _ if is_program || is_link || !self.is_inert(path) => Guard::Code,
            _ => Guard::None,
        }
    }

    /// For a program that is called `name`, in a folder that is put on PATH.
    pub fn guard_for_program(&self, name: &str) -> Guard {
        let is_known = SYSTEM_PROGRAMS.has(name) || self.agents.programs.contains(&name);
        if is_known { Guard::Protected } else { Guard::Install }
    }

    pub fn is_inert(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        // An unpacked Office document has a `.rels`.
        let names = Vec::from_iter(path.strip_prefix(&self.workspace).unwrap_or(path));
        let mut inside = names.iter().skip(usize::from(self.leads_to_worktrees(&names)));
        let is_hidden =
            inside.any(|name| name.as_encoded_bytes().starts_with(b".") && *name != ".rels");
        let has_inert_extension =
            name.rsplit_once('.').is_none_or(|(_, extension)| INERT.has(extension));
        let is_configuration = CONFIGURATION.has(&name) || name.len() > 4 && name.ends_with("file");
        has_inert_extension && !is_hidden && !is_configuration
    }
}

/// The folder that a package manager installs `path` into, if its names tell one.
pub fn dependency_folder(path: &Path) -> Option<PathBuf> {
    let names = Vec::from_iter(path.iter());
    let find = |wanted: &str| names.iter().position(|name| *name == wanted);
    let in_library = |place: usize| {
        place.checked_sub(2).filter(|at| {
            names.get(*at).is_some_and(|name| name.to_string_lossy().starts_with("lib"))
        })
    };
    let length = match (find("node_modules"), find("site-packages")) {
        (Some(place), None) => place + 1,
        (_, Some(place)) => in_library(place).unwrap_or(place + 1),
        (None, None) => names
            .len()
            .checked_sub(2)
            .filter(|place| names.get(*place).is_some_and(|name| *name == "bin"))?,
    };
    Some(names.into_iter().take(length).collect())
}

/// Whether a part of the command line begins with one, perhaps after variables, a wrapper or `python -m`.
pub(super) fn starts_package_manager(command: &str) -> bool {
    static BEFORE: NameList = NameList::new(
        "*=* -* env time timeout nice nohup exec command if then else do ! { python*",
    );
    command.split([';', '&', '|', '(', '\n']).any(|part| {
        let mut names = part.split_whitespace().map(|word| match word.contains('=') {
            true => word,
            false => word.rsplit('/').next().unwrap_or(word),
        });
        let program = names.find(|name| !BEFORE.has(name) && name.parse::<f32>().is_err());
        program.is_some_and(|name| PACKAGE_MANAGERS.has(name))
    })
}

/// `make` reads a `makefile` in place of the project's `Makefile`.
fn takes_precedence(path: &Path) -> bool {
    path.ends_with("makefile")
}

fn runs_unasked(names: &[&str], is_link: bool) -> bool {
    let begins = |rest: &[&str], pattern: &str| {
        let mut parts = pattern.split('/');
        rest.iter().zip(&mut parts).all(|(name, part)| NameList::fits(part, name))
            && (is_link || parts.next().is_none())
    };
    let mut tails = (0..names.len()).filter_map(|start| names.get(start..));
    tails.any(|rest| RUN_UNASKED.patterns().any(|pattern| begins(rest, pattern)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(expected: Guard, is_link: bool, paths: &str) {
        let places = Places::new("/h/w".into(), "/h".into(), Box::leak(Box::default()));
        for path in paths.split_whitespace() {
            let guard = places.guard_for_skill(&places.workspace.join(path), false, is_link);
            assert_eq!(guard, expected, "{path}");
        }
    }

    #[test]
    fn a_name_tells_what_a_file_may_do() {
        let inert = "a.docx out/Report.PDF data.json x/_rels/.rels x/word/settings.xml notes file LICENSE tools/a.md";
        check(Guard::None, false, inert);
        let code = "a.py a.unknown Makefile Dockerfile a/package.json requirements-dev.txt c.yaml .gitignore \
                    .rules/a.md test_a.txt src/x/build.rs node_modules/p/conftest.py v/lib/python3/site-packages/p/a.pth model.pth";
        check(Guard::Code, false, code);
        let protected = "t/conftest.py .venv/bin/git node_modules/.bin/git .github/workflows/x.yml \
                         a/.cargo/config.toml .npmrc GNUmakefile makefile mise.toml Jenkinsfile build.rs";
        check(Guard::Protected, false, protected);
        check(
            Guard::Install,
            false,
            ".venv/bin/black node_modules/.bin/tsc v/lib/python3/site-packages/a.pth site-packages/conftest.py",
        );
        check(
            Guard::Protected,
            true,
            ".cargo .github .venv .venv/bin node_modules node_modules/.bin",
        );
        check(Guard::Install, true, "v/lib/python3/site-packages node_modules/env");
        check(Guard::Code, true, "a.md");
    }

    #[test]
    fn an_installed_file_belongs_to_its_dependency_folder() {
        for (path, folder) in [
            ("/w/node_modules/a/node_modules/.bin/x", Some("/w/node_modules")),
            ("/w/e/lib/python3.11/site-packages/a.pth", Some("/w/e")),
            ("/w/e/bin/x", Some("/w/e")),
            ("/w/src/a.py", None),
        ] {
            assert_eq!(dependency_folder(Path::new(path)), folder.map(PathBuf::from));
        }
    }
}
