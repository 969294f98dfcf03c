//! Skills as people publish them: behind a web page's address, in submodules, and on the move.

use crate::{
    fixtures::{PDF, Repository, installed},
    support::{Run, World},
};

pub const HOST: &str = "https://git.example.com/acme";

/// Has git find each repository of `HOST` in the publisher's folder.
pub fn hosting(w: &World, repository: &Repository) {
    let folder = repository.dir.parent().unwrap().display();
    w.sh(&format!("git config --global 'url.file://{folder}/.insteadOf' {HOST}/"));
}

#[test]
fn the_address_of_a_forges_page_installs_whatever_its_branch_is_called() {
    let repository = Repository::new();
    let commit = repository.commit(
        "git tag fix; git checkout -qb fix/T-1; mkdir 'my libs'; cp -r skills/pdf 'my libs/count'",
    );
    repository.sh("git checkout -q main");
    for (page, reference) in [
        ("tree/fix/T-1/my%20libs/count", "fix/T-1"),
        ("blob/fix%2FT-1/my%20libs/count/SKILL.md?plain=1#L2", "fix/T-1"),
        ("blob/fix/T-1/my%20libs/count/guide.txt", "fix/T-1"),
        ("-/tree/fix/T-1/my%20libs?ref_type=heads", "fix/T-1"),
        ("src/branch/fix/T-1/my%20libs/count/", "fix/T-1"),
        (&format!("src/commit/{commit}/my%20libs/count/SKILL.md"), &commit),
        (&format!("tree/{commit:.8}/my%20libs"), &commit[..8]),
    ] {
        let w = World::new();
        hosting(&w, &repository);
        w.add(&format!("{HOST}/published/{page}"), &[]).ok().says("installed count");
        assert!(w.lock().contains(&format!("ref = \"{reference}\"")), "{page}");
    }
    let w = World::new();
    hosting(&w, &repository);
    w.add(&format!("{HOST}/published/tree/gone/T-1/skills"), &[]).exits(1).says("no branch or tag");
    w.add(&format!("{HOST}/published/tree/main/docs"), &[]).exits(2).says("no SKILL.md in docs");
    w.add(&format!("{HOST}/published/tree/main/skills/pdf/typo"), &[]).exits(2).says("no SKILL.md");
    repository.sh("tar czf ../skills.tgz skills");
    w.add(&format!("{}/../skills.tgz", repository.dir.display()), &[]).exits(2).says("unpack it");
}

#[test]
fn all_takes_the_skills_below_one_at_the_top() {
    let repository = Repository::new();
    repository.commit("cp skills/pdf/SKILL.md .; cp -r skills/pdf skills/two");
    let w = World::new();
    w.add(&repository.url(), &[]).ok().says("holds 2 other skills");
    assert_eq!(w.sh("ls .claude/skills"), "published\n");
    for is_plain_folder in [false, true] {
        if is_plain_folder {
            repository.sh("rm -rf .git");
        }
        let w = World::new();
        w.add(&repository.url(), &["--all"]).ok();
        assert_eq!(w.sh("ls .claude/skills"), "pdf\npublished\ntwo\n");
        w.run(&["verify"]).ok();
    }
}

/// Makes `path` a submodule at `url`, whose repository is `../sub`.
pub fn with_submodule(path: &str, url: &str) -> Repository {
    let repository = Repository::new();
    repository.sh(&format!(
        "git clone -q . ../sub; cd ../sub; git mv skills/pdf/* .
         git -c user.name=t -c user.email=t@example.com commit -qm c; pin=$(git rev-parse HEAD)
         echo later > guide.txt; git -c user.name=t -c user.email=t@example.com commit -qam c
         cd ../published; git config -f .gitmodules submodule.a.b.path {path}
         git config -f .gitmodules submodule.a.b.url {url}; git add .gitmodules
         git update-index --add --cacheinfo 160000,$pin,{path}; git commit -qm c"
    ));
    repository
}

#[test]
fn a_skill_that_is_a_submodule_installs_and_syncs_at_its_pinned_commit() {
    let repository = with_submodule("skills/sub", "../sub");
    for (address, flags) in
        [("", &["--all"][..]), ("", &["--skill", "sub"]), ("/tree/main/skills/sub", &[])]
    {
        let w = World::new();
        hosting(&w, &repository);
        w.add(&format!("{HOST}/published{address}"), flags).ok().says("installed sub");
        let mate = w.teammate();
        hosting(&mate, &repository);
        mate.run(&["sync"]).ok();
        assert_eq!(mate.read(".claude/skills/sub/guide.txt"), "one\ntwo\n");
        mate.run(&["update", "sub"]).ok().says("up to date");
    }
    // In a clone, the person's own checkout of it is read, and no folder that .gitmodules names.
    World::new().add(&repository.url(), &["--all"]).exits(1).says("git submodule update --init");
    repository.sh("git -c protocol.file.allow=always submodule update -q --init");
    World::new().add(&repository.url(), &["--all"]).ok().says("installed sub");
}

#[test]
fn a_submodule_within_a_skill_is_part_of_its_bytes() {
    // Only the HTTPS address of this host leads anywhere.
    let (w, repository) =
        (World::new(), with_submodule("skills/pdf/lib", "git@git.example.com:acme/sub"));
    hosting(&w, &repository);
    w.sh("git config --global core.sshCommand false");
    let url = format!("{HOST}/published");
    let policy = w.write(w.config().join("policy.toml"), format!("sources.allow = ['{url}']"));
    w.add(&url, &[]).exits(1).says("the submodule skills/pdf/lib").says("does not allow");
    assert!(!w.exists(PDF));
    w.write(policy, "");
    w.add(&url, &[]).ok().says(&format!("lib is a submodule, from {HOST}/sub at"));
    assert!(w.lock().contains("lib/guide.txt"));
    let mate = w.teammate();
    hosting(&mate, &repository);
    mate.run(&["sync"]).ok();
    assert_eq!(mate.read(format!("{PDF}/lib/guide.txt")), "one\ntwo\n");
    let pin = "git update-index --cacheinfo 160000,$(git -C ../sub rev-parse HEAD),skills/pdf/lib";
    repository.sh(&format!("{pin}; git commit -qm c"));
    mate.run(&["update", "--yes"]).ok();
    assert_eq!(mate.read(format!("{PDF}/lib/guide.txt")), "later\n");
    repository
        .sh("git config -f .gitmodules submodule.a.b.update none; git commit -qm c .gitmodules");
    mate.run(&["update", "--yes"]).ok().says("a clone leaves empty");
    assert!(!mate.exists(format!("{PDF}/lib")));
}

#[test]
fn a_submodule_is_held_to_the_policy_and_is_never_a_folder_of_this_machine() {
    for (url, says) in [("../sub", "does not allow"), ("$PWD/../sub", "a folder of this machine")] {
        let (w, repository) = (World::new(), with_submodule("skills/sub", url));
        hosting(&w, &repository);
        w.write(w.config().join("policy.toml"), format!("sources.allow = ['{HOST}/published']"));
        let run = w.add(&format!("{HOST}/published"), &["--all"]).exits(1);
        run.says("the submodule skills/sub").says(says);
        assert_eq!(w.sh("ls .claude/skills"), "pdf\n");
    }
}

#[test]
fn update_follows_a_skill_that_moves_and_the_lock_still_syncs() {
    let (w, repository) = installed();
    for change in ["mv skills plugin", "mv plugin/pdf/* .", "mkdir pdf; mv *.* pdf; echo > pdf/new"]
    {
        repository.commit(change);
        w.run(&["update", "--yes"]).ok().says("pdf has moved");
        w.teammate().run(&["sync"]).ok().says("installed pdf");
    }
    repository.commit("mv pdf other; sed -i s/pdf/other/ other/SKILL.md");
    w.run(&["update", "--yes"]).exits(1).says("has no skill at");
}

#[test]
fn a_link_in_the_home_folder_is_the_persons_own() {
    let repository = Repository::new();
    for target in ["dotfiles/skills", "dotfiles/claude-skills", "../disk/skills"] {
        let w = World::new();
        w.sh(&format!("cd; mkdir -p {target} .claude; ln -s ~/{target} .claude/skills"));
        Run::of(w.command(&["add", &repository.url(), "--yes"]).current_dir(&w.home)).ok();
        assert!(w.home.join(target).join("pdf/guide.txt").exists());
        assert!(w.home.join(".claude/skills").is_symlink());
        w.run(&["verify"]).ok().says(PDF);
    }
}

/// `.gemini/skills/a` is made of links to the rest of its repository.
const LINKED: &str = "mkdir -p lib/data .gemini/skills/a/scripts; echo 'echo shared' > lib/x.sh
    chmod +x lib/x.sh; echo row > lib/data/rows; touch lib/data/.gitkeep lib/data/.DS_Store
    ln -s lib common; cd .gemini/skills/a
    ln -s ../../../skills/pdf/SKILL.md .; ln -s ../../../common/data .; ln -s ../../../../lib/x.sh scripts";

#[test]
fn a_link_within_the_repository_is_installed_as_what_it_leads_to() {
    let repository = Repository::new();
    repository.commit(&format!("({LINKED})"));
    let w = World::new();
    w.add(&repository.url(), &["--skill", "a"]).ok();
    assert_eq!(w.sh("find .claude/skills/a -type l"), "");
    assert_eq!(w.sh("cd .claude/skills/a; scripts/x.sh; cat data/rows"), "shared\nrow\n");
    let in_place = repository.dir.join(".gemini/skills/a");
    let digest = |dir: &str| w.run(&["digest", dir]).ok().stdout;
    assert_eq!(digest("a"), digest(in_place.to_str().unwrap()));
    w.sh("rm -r .claude .agents");
    w.run(&["sync"]).ok();
}

#[test]
fn so_is_one_within_a_plain_folder_that_is_the_source() {
    let (w, repository) = (World::new(), Repository::new());
    repository.sh(&format!("rm -rf .git; ({LINKED})"));
    w.add(&format!("{}/.gemini/skills/a", repository.url()), &[]).exits(1).says("link-escape");
    w.add(&repository.url(), &["--skill", "a"]).ok().says("takes scripts/x.sh from");
    let mate = w.teammate();
    mate.run(&["sync"]).ok();
    assert_eq!(
        mate.sh("cd .claude/skills/a; find -type l; scripts/x.sh; cat data/rows"),
        "shared\nrow\n"
    );
    repository.sh("echo more > lib/data/rows");
    w.teammate().run(&["sync"]).exits(1).says("changed: data/rows");
    w.run(&["update", "--yes"]).ok();
    assert_eq!(w.read(".claude/skills/a/data/rows"), "more\n");
}

#[test]
fn but_not_within_a_folder_that_a_strangers_lock_names() {
    let w = World::new();
    w.skill_at("vendor/a");
    w.sh("mkdir ../mine; echo private > ../mine/notes; ln -s ../../../mine vendor/a/data");
    let path = format!("{}/vendor/a", w.ws.file_name().unwrap().display());
    let entry = format!(r#""source": "..", "sourceType": "local", "skillPath": "{path}/SKILL.md""#);
    w.write("skills-lock.json", format!(r#"{{"version": 1, "skills": {{"a": {{{entry}}}}}}}"#));
    w.add("skills-lock.json", &[]).fails().says("link-escape");

    w.add("..", &["--skill", &path]).ok().says("takes data/notes");
    w.sh(&format!("rm -r .agents .claude {}/*", w.config().display()));
    w.run(&["update", "--yes"]).fails().says("not trusted").says("link-escape");
    assert!(!w.exists(".claude/skills/a"));
}

#[test]
fn and_is_vetted_pinned_and_served_so_in_a_checkout() {
    let w = World::new();
    w.skill_at("skills/pdf");
    w.sh(&format!("git init -q; ({LINKED}); git add ."));
    w.run(&["exec", "--skill", "a", "--", "true"]).fails().says("has not been approved");
    w.run(&["approve", "--yes", "a"]).exits(1).says("takes     scripts/x.sh from");
    w.run(&["approve", "--yes", "a", "--accept", "link-escape"]).ok();
    w.run(&["approve", "--yes", "a", "--add-cap", "fs.read(docs)"]).ok();
    assert_eq!(w.row(".gemini/skills/a")["status"], "pass");
    w.write("lib/x.sh", "echo changed");
    assert_eq!(w.row(".gemini/skills/a")["status"], "drifted");
    let script = "cd .gemini/skills/a; scripts/x.sh; cat data/rows";
    let run = w.run(&["exec", "--skill", "a", "--", "sh", "-c", script]).ok();
    assert_eq!(run.stdout, "shared\nrow\n");
}

#[test]
fn any_other_link_out_of_a_skill_is_denied() {
    for target in [
        "../../../outside",
        "/etc/hostname",
        "../../.env",
        "../../.zshrc",
        "../../mine",
        "../..",
        "../../keys",
    ] {
        let repository = Repository::new();
        repository.commit(&format!(
            "echo A=live > .env; echo x > .zshrc; mkdir keys; echo x > keys/id_ed25519; ln -s {target} skills/pdf/link"
        ));
        repository.sh("echo x > ../outside; echo untracked > mine");
        let w = World::new();
        w.add(&repository.url(), &[]).fails().says("link-escape");
        let in_place = repository.dir.join("skills/pdf");
        w.run(&["approve", "--yes", in_place.to_str().unwrap()]).fails().says("link-escape");
        repository.sh("rm -rf .git mine");
        w.add(&repository.url(), &["--skill", "pdf"]).fails().says("link-escape");
    }
}

#[test]
fn so_is_one_to_a_folder_whose_index_names_a_path_out_of_the_repository() {
    let w = World::new();
    w.skill_at("unpacked/skills/pdf");
    w.write("mine", "private");
    w.sh("cd unpacked; git init -q; mkdir -p skills/lib/zz/zz/zz; touch skills/lib/zz/zz/zz/mine
        ln -s ../lib skills/pdf; git add .; sed -i s,zz/zz/zz,../../..,g .git/index
        head -c -20 .git/index > body; (cat body; openssl sha1 -binary body) > .git/index");
    w.run(&["scan", "unpacked/skills/pdf"]).fails().says("link-escape");
}
