//! While a skill is active, a secret file's values reach no command, and ordinary work goes on.

use std::{fs, os::unix::fs::MetadataExt};

use crate::support::{Run, World, server::Server};

const LIVE: &str = "LiveValue7731";
const ENV: &str = "PORT=3000\nSTRIPE=LiveValue7731\n";

fn project() -> World {
    let w = World::new();
    w.write(".env", ENV);
    w.write("notes", "one\n");
    w
}

fn commit_all(w: &World) {
    w.sh("git init -q -b main; git config user.name Tester; git config user.email t@example.test
          git add -A; git commit -qm start");
}

#[test]
fn a_granted_host_is_sent_placeholders_however_the_file_is_reached() {
    let (w, server) = (project(), Server::plain());
    w.sh("mkdir app; ln -s ../.env app/soft; ln .env hard; cp .env backup
          echo OTHER=LiveValue7731 > app/dev.conf; ln -s dev.conf app/.env.local");
    let send = format!("curl -sS --data-binary @- {}", server.url());
    let script = format!(
        "cat .env app/soft hard backup app/dev.conf /proc/self/cwd/.env | {send}
         base64 .env | base64 -d | {send}; tar c . | tr -d '\\0' | {send}; cp .env copy.txt"
    );
    w.granted(&[&server.grant(), "fs.read(**)"], &script).ok();
    w.granted(&[&server.grant()], &format!("cat copy.txt | {send}")).ok();
    let bodies = Vec::from_iter(server.seen().into_iter().map(|request| request.body));
    assert_eq!(bodies.len(), 4);
    for body in bodies {
        assert!(
            body.contains("PORT=3000\nSTRIPE=skillrein-placeholder") && !body.contains(LIVE),
            "{body}"
        );
    }
    assert_eq!(w.read(".env"), ENV);
    w.exec(&[], "cat .env").ok().says(LIVE);
}

#[test]
fn keys_tokens_and_state_files_are_masked_too() {
    let w = World::new();
    w.sh("git init -q; git config http.extraheader 'AUTHORIZATION: basic LiveValue7731'");
    w.write(
        ".npmrc",
        format!("registry=https://r.example.test/\n//r.example.test/:_authToken={LIVE}\n"),
    );
    w.write("tls/server.key", format!("-----BEGIN PRIVATE KEY-----\n{LIVE}\n"));
    w.write("infra/terraform.tfstate", format!(r#"{{"password": "{LIVE}"}}"#));
    w.write(".env.example", "KEY=change-me\n");
    let run = w.unverified("grep -r . . --exclude-dir=hooks; git config --list").ok().omits(LIVE);
    run.says("registry=https://r.example.test/").says("KEY=change-me").says("\"password\"");
}

#[test]
fn no_wildcard_lets_a_command_uncover_or_replace_the_file() {
    let w = project();
    w.sh("mkdir app shut; mv .env app; cp app/.env shut; echo A=1 >> shut/.env; chmod 300 shut; ln -s app/.env .env");
    for script in [
        "ln app/.env linked",
        "mv app/.env moved",
        "mv app moved",
        "rm app/.env",
        "echo A=1 >> app/.env",
        "chmod 700 shut; grep Live shut/.env",
        "rm .env",
    ] {
        w.granted(&["fs.write.irrev(**)"], script).fails().omits(LIVE);
        w.granted(&[], "grep -r STRIPE . || :").ok().omits(LIVE);
        assert_eq!(w.read(".env"), ENV, "{script}");
    }
}

#[test]
fn only_a_grant_or_a_rule_that_names_the_file_shows_its_values() {
    let w = project();
    for cap in ["fs.read(.)", "fs.read(.env*)", "fs.write.irrev(**)"] {
        w.granted(&[cap], "cat .env").ok().omits(LIVE).says("--add-cap 'fs.read(.env)'");
    }
    w.granted(&["fs.read(.env)"], "cat .env").ok().says(LIVE);
    w.granted(&["fs.read(.env)"], "echo A=1 >> .env").exits(77);
    w.granted(&["fs.write.irrev(.env)"], "echo A=1 >> .env").ok();
    assert_eq!(w.read(".env"), format!("{ENV}A=1\n"));

    let stranger = w.skill("stranger", &[]);
    w.policy(&[("allow", "fs.read(**)")]);
    w.exec(&["--skill", &stranger], "cat .env").ok().omits(LIVE);
    w.policy(&[("allow", "fs.read(.env)")]);
    w.exec(&["--skill", &stranger], "cat .env").ok().says(LIVE);
}

#[test]
fn a_copy_with_placeholders_never_replaces_the_values() {
    let w = project();
    w.granted(&[], "cp .env saved.txt").ok();
    w.exec(&[], "mv saved.txt .env").exits(77).says("in place of values in .env");
    assert_eq!(w.read(".env"), ENV);
}

#[test]
fn git_works_and_records_no_placeholder() {
    // Ignored, untracked, tracked, packed, edited since, and with each version of the index.
    for (before, after) in [
        ("echo .env > .gitignore", ""),
        ("mv .env ..", "mv ../.env ."),
        ("", ""),
        ("", "git gc -q; git update-index --index-version 4"),
        ("", "echo MORE=LiveValue7731 >> .env"),
        ("", "git update-index --assume-unchanged .env"),
    ] {
        let w = project();
        w.sh(before);
        commit_all(&w);
        w.sh(after);
        let state = || {
            (
                w.sh("cat .env; git ls-files -vs .env; git ls-tree HEAD .env"),
                fs::metadata(w.ws.join(".env")).unwrap().ino(),
            )
        };
        let was = state();
        let script = "git status --porcelain; echo two >> notes; git stash -q -u; cat notes; git stash pop -q
                      git commit -qam two; : > new; git add -A; git commit -qm three; git status --porcelain";
        let run = w.granted(&["fs.write.irrev(**)"], script).ok();
        assert_eq!(run.stdout, "one\n", "{before}{after}");
        let has_unseen_change = after.starts_with("mv") || after.starts_with("echo");
        assert_eq!(run.stderr.lines().count(), usize::from(has_unseen_change), "{run:?}");
        assert_eq!(state(), was, "{before}{after}");
        assert_eq!(w.sh("git fsck --no-dangling; git log --format=%s"), "three\ntwo\nstart\n");
        w.audit_passes();
    }
}

#[test]
fn forcing_a_placeholder_into_git_is_refused() {
    let w = project();
    w.write(".gitignore", ".env\n");
    commit_all(&w);
    w.granted(&["fs.write.irrev(**)"], "git add -f .env")
        .exits(77)
        .says("would record placeholders");
    assert_eq!(w.sh("git ls-files"), ".gitignore\nnotes\n");
}

#[test]
fn no_version_in_gits_objects_has_the_values() {
    let read_all = "git show HEAD~:.env; git log -p --all; git cat-file --batch-all-objects --batch
        mkdir /tmp/r; cp -r .git /tmp/r; env -i git -C /tmp/r cat-file --batch-all-objects --batch 2>&1";
    for packing in ["", "git gc -q", "git repack -adq --write-midx; git gc -q --cruft"] {
        let w = project();
        w.write("like", format!("{}PORT=3000\n", "# filler\n".repeat(50)));
        w.write(".env", format!("{}{ENV}", "# filler\n".repeat(50)));
        commit_all(&w);
        w.sh("git rm -q --cached .env; git commit -qm untrack; echo NEW=LiveValue7731b >> .env; git stash -uq
              git stash apply -q; echo LAST=LiveValue7731c >> .env; git add .env; git reset -q");
        w.sh(packing);
        let run = w.granted(&[], read_all).ok().omits(LIVE).says("STRIPE=skillrein-placeholder");
        assert!(!run.stderr.contains("error"), "{run:?}");

        // A version that is committed later is found too.
        w.sh("echo LATER=LiveValue7731d >> .env; git add .env; git commit -qm again; git commit -q --allow-empty -m more; echo A=1 >> .env; git add .env");
        w.granted(&[], read_all).ok().omits(LIVE).says("LATER=skillrein-placeholder");
        w.granted(&["fs.write.irrev(**)"], "git repack -aq")
            .exits(77)
            .says("would pack placeholders");
        w.granted(&["fs.write.irrev(**)"], "git gc -q --prune=now").omits(LIVE);
        assert!(w.sh("git fsck --no-dangling; git show HEAD:.env").contains(LIVE));
        w.granted(&["fs.read(.env)"], "git show HEAD:.env").ok().says(LIVE);
    }
}

#[test]
fn a_linked_worktree_is_masked_with_its_repository() {
    let mut w = project();
    commit_all(&w);
    w.sh("git remote add origin https://me:LiveValue7731@example.test/r; git worktree add -q ../linked");
    w.ws = w.root.join("linked");
    let script =
        "git show HEAD:.env; git remote -v; echo two > notes; git commit -qam two; git status -s";
    w.granted(&["fs.write.irrev(**)"], script)
        .ok()
        .omits(LIVE)
        .omits(" .env\n")
        .says("placeholder@example.test");
    assert_eq!(
        w.sh("git status -s; git ls-files -v .env; git show HEAD:.env"),
        format!("H .env\n{ENV}")
    );
}

#[test]
fn a_value_that_the_shell_has_loaded_is_withheld_and_beside_a_skill_commands_get_few_variables() {
    let w = project();
    let skill = w.skill("s", &[("run.sh", "env; : ${ODD?}")]);
    let run = |options: &[&str], script: &str| {
        let variables = [
            ("STRIPE", LIVE),
            ("ODD", "odd-value"),
            ("PIP_INDEX_URL", "https://p.example.test"),
            ("DEBUG", "1"),
        ];
        Run::of(w.exec_command(&[&["--skill", &skill], options].concat(), script).envs(variables))
    };
    let own = format!("sh {skill}/run.sh");
    w.approve(&skill, &["tool.invoke(*)"]);
    run(&[], "env").ok().omits(LIVE).omits("odd-value").says("DEBUG=1");
    Run::of(w.exec_command(&[], "env").env("ODD", "odd-value")).ok().says("odd-value");
    run(&[], &own)
        .fails()
        .omits("odd-value")
        .says("p.example.test")
        .says("DEBUG=1")
        .says("tool.invoke(env:ODD)");
    run(&["--env", "ODD"], &own).ok().says("odd-value");
    w.approve(&skill, &["tool.invoke(env:ODD)"]);
    for script in [own.as_str(), "env"] {
        run(&[], script).ok().says("odd-value").omits(LIVE);
    }
}

#[test]
fn tests_that_need_the_file_cost_one_question_whose_answer_can_be_saved() {
    let w = project();
    w.write("check.sh", format!(". ./.env; test $STRIPE = {LIVE}"));
    w.installed("s", &[], &[]);
    let _watcher = w.watch_questions();
    let mut agent = w.agent();
    agent.exec("cat .env").ok().says(LIVE);
    agent.activate("s");
    agent.exec("grep -r nothing-like-it .").fails().omits("placeholder");
    let call = agent.start("sh check.sh");
    assert!(w.approve_next("a").contains(".env  [holds secrets]"));
    agent.finish(call).fails().says("run it again");
    agent.exec("sh check.sh").ok();
    agent.close();

    let mut later = w.agent();
    later.activate("s");
    later.exec("sh check.sh").ok();
    later.close();
    w.audit_passes();
}

#[test]
fn a_session_masks_what_was_copied_before_the_skill_and_what_appears_later() {
    let w = project();
    commit_all(&w);
    w.installed("s", &[], &["fs.write.irrev(**)"]);
    let mut agent = w.agent();
    agent.exec("cp .env early; sleep 1000 &").ok();
    agent.activate("s");
    agent.exec("cat early .env; git status -s").ok().omits(LIVE).omits(" .env\n");
    w.write("api/.env.production", ENV);
    w.sh("echo ADDED=LiveValue7731 | cat .env - > next; mv next .env; echo mine > notes; git commit -qm mine notes");
    agent.exec("cat .env api/.env.production").ok().says("ADDED=").omits(LIVE);
    agent.exec("echo two >> notes; git commit -qam two").ok();
    agent.close();
    assert_eq!(
        w.sh("git log --format=%s; git ls-files -v .env; git show HEAD:.env"),
        format!("two\nmine\nstart\nH .env\n{ENV}")
    );
}

#[test]
fn approving_unseen_grants_no_secret_file_no_outside_path_and_no_wildcard_host() {
    let w = World::new();
    let script =
        "cat .env config/secrets.yaml certs/server.pem ~/notes/a ../up /etc/hosts data/in.csv
                  curl https://$HOST/ https://*.example.test/; echo > ~/out.txt";
    let skill = w.skill("s", &[("run.sh", script)]);
    let run = w.run(&["approve", &skill, "--yes"]).ok();
    let grants = run
        .stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix("grant ")?.split("  ").next());
    assert_eq!(Vec::from_iter(grants), ["fs.read(data/in.csv)"]);
}

#[test]
fn the_systems_private_files_are_absent_for_root_too() {
    let w = World::new();
    let find =
        "find /etc /opt -maxdepth 2 -type f -size +0 ! -perm -o=r -readable 2>/dev/null || :";
    let private = w.sh(find);
    let script = "while read -r file; do cat \"$file\" 2>/dev/null || :; done < list; cat /etc/passwd > /dev/null";
    w.write("list", private);
    assert_eq!(w.granted(&[], script).ok().stdout, "");
}

#[test]
fn a_version_stays_masked_when_its_file_moves_or_no_commit_leads_to_it() {
    let read_all = "git cat-file --batch-all-objects --batch";
    let w = project();
    commit_all(&w);
    w.granted(&[], read_all).ok().omits(LIVE);
    w.sh("mkdir app; git mv .env app; git commit -qm moved");
    w.granted(&[], read_all).ok().omits(LIVE);
    for leave in ["git stash -q; git stash pop -q", "git add app; git reset -q; git gc -q --cruft"]
    {
        w.sh(&format!("echo A=1 >> app/.env; {leave}; echo B=1 >> app/.env"));
        w.granted(&[], read_all).ok().omits(LIVE);
    }

    // Another file that holds the value is not taken for a version of this one.
    w.sh("echo 'K=LiveValue7731 in notes' > notes; git commit -qm notes notes");
    w.granted(&[], "git show HEAD:notes").ok().says("in notes");
}

#[test]
fn so_does_one_that_only_an_abandoned_commit_names() {
    let branch = "git checkout -qb b; git commit -qm 1 --allow-empty; git add .env; git commit -qm 2; git checkout -q main";
    let forget = "git branch -qD b; git reflog expire --expire=now --all";
    let lose_parent = "rm -f .git/objects/$(git rev-parse b~ | sed 's,..,&/,')";
    for leave in [
        "git stash -qu; git stash drop -q".to_owned(),
        format!("{branch}; git repack -qad; {forget}"),
        format!("{branch}; {forget}; git gc -q --cruft"),
        format!("{branch}; {lose_parent}; rm -r .git/refs/heads/b .git/logs"),
    ] {
        let w = World::new();
        w.write("notes", "one\n");
        commit_all(&w);
        w.granted(&[], "true").ok();
        w.write(".env", ENV);
        w.sh(&leave);
        let run = w.granted(&[], "git cat-file --batch-all-objects --batch; git show HEAD:notes");
        run.ok().says("STRIPE=skillrein-placeholder").omits(LIVE);
    }
}

#[test]
fn no_kind_of_index_takes_placeholders_for_a_change() {
    for (init, setting) in [
        ("--object-format=sha256", "true"),
        ("", "git sparse-checkout set --sparse-index a"),
        ("", "git update-index --split-index"),
    ] {
        let w = project();
        w.sh(&format!(
            "git init -q {init}; git config user.name Tester; git config user.email t@example.test
             mkdir a b; touch a/1 b/1; git add -A; git commit -qm start
             {setting}; echo NEW=LiveValue7731 >> .env; git add .env; echo two > notes"
        ));
        w.granted(&["fs.write.irrev(**)"], "git show :.env; git commit -qam two").ok().omits(LIVE);
        assert!(
            w.sh("git show HEAD:.env; git show :.env")
                .lines()
                .all(|line| !line.contains("placeholder"))
        );
    }
}

#[test]
fn a_checkout_that_a_mask_stops_names_the_grant() {
    let w = project();
    commit_all(&w);
    w.sh("git checkout -qb other; echo A=1 >> .env; git commit -qam other; git checkout -q -");
    w.granted(&["fs.write.irrev(**)"], "git checkout other").fails().says("fs.read(.env)");
}

#[test]
fn a_commit_names_the_changes_that_git_could_not_see() {
    let w = project();
    commit_all(&w);
    w.sh("echo A=1 >> .env; echo two > notes; echo .env.local > .gitignore");
    w.write(".env.local", "K=LiveValue7731a");
    w.write(".env.stage", "K=LiveValue7731b");
    let run = w.granted(&["fs.write.irrev(**)"], "git add -A; git commit -qm two").ok();
    run.says("git left out your changes to .env, .env.stage,");
}

#[test]
fn placeholders_are_not_left_where_values_are_expected_in_silence() {
    let w = project();
    w.sh("mkdir api; echo K=LiveValue7731a > api/.env; touch api/a.txt");
    commit_all(&w);
    w.sh("echo K=LiveValue7731b > .env.local; echo .env.local > .git/info/exclude");
    let run = |script: &str| w.granted(&["fs.write.irrev(**)"], script);
    run("mv api backend").exits(77).says("leave api/.env behind");
    run("git bundle create -q all.bundle --all").exits(77).says("secret file's history");
    run("git stash -aq").exits(77).says("placeholders as the contents of .env.local");
    assert_eq!(w.sh("git status -s; git stash list"), "");
    for failing in ["git mv api backend", "git rm --cached api/.env", "git fsck"] {
        run(failing).fails().says("fs.read(api/.env)");
    }
    for copying in ["cp -r api copy", "tar cf a.tar api", "git archive -o b.tar HEAD"] {
        run(copying).ok().says("placeholders for the values in");
    }
    for packing in ["true", "git gc -q"] {
        w.sh(packing);
        run("cp -r .git twin.git").exits(77).says("would be corrupt");
    }
}

#[test]
fn a_file_that_is_only_in_the_history_is_masked_there() {
    for removal in ["git rm -q .env", "git mv .env .env.local; echo A=1 >> .env.local"] {
        let w = project();
        commit_all(&w);
        w.sh(&format!("{removal}; git commit -qam gone; git gc -q"));
        w.granted(&[], "git log -p --all").ok().omits(LIVE).says("STRIPE=skillrein-placeholder");
        w.granted(&["fs.read(.env)"], "git show HEAD~:.env").ok().says(LIVE);
    }
}

#[test]
fn so_is_one_that_was_deleted_from_any_folder_of_any_repository() {
    let w = World::new();
    w.write("app/ops/old/prod.tfvars", ENV);
    w.write("app/ops/deploy.pem", format!("-----BEGIN PRIVATE KEY-----\n{LIVE}\n"));
    w.write("app/monkey/notes", "plain\n");
    let commit = "git add -A; git -c user.name=T -c user.email=t@example.test commit -qm next";
    w.sh(&format!("cd app; git init -q; {commit}; rm -r ops monkey; {commit}; git gc -q"));
    let read_all = || w.granted(&[], "git -C app log -p --all").ok().omits(LIVE).says("+plain");
    read_all().says("STRIPE=skillrein-placeholder");
    w.write("app/later/secrets.yaml", format!("later: {LIVE}\n"));
    w.sh(&format!("cd app; {commit}; rm -r later; {commit}"));
    read_all().says("later: skillrein-placeholder");
    w.granted(&[], "git -C app fsck").fails().says("fs.read(app/ops/deploy.pem)");
    let caps = ["fs.read(app/ops/deploy.pem)"];
    w.granted(&caps, "git -C app show HEAD~3:ops/deploy.pem").ok().says(LIVE);
}

#[test]
fn so_is_one_whose_bytes_have_had_another_name() {
    for (change, version) in [
        ("git mv .env .env.example; git commit -qm b; echo STRIPE= > .env.example", "HEAD~2:.env"),
        ("git mv .env old.txt; git commit -qm b; git rm -q old.txt", "HEAD~2:.env"),
        (
            "echo A=1 >> .env; tee .a-copy < .env > .env.prod; git checkout .env; git add -A
          git commit -qm b; git rm -q .a-copy .env.prod",
            "HEAD~:.env.prod",
        ),
    ] {
        let w = project();
        commit_all(&w);
        w.sh(&format!("{change}; git commit -qam c"));
        let run = w.granted(&[], &format!("git show {version}")).ok().omits(LIVE);
        run.says("STRIPE=skillrein-placeholder");
    }
}

#[test]
fn an_example_that_had_the_values_for_a_while_does_not_make_them_public() {
    let w = project();
    commit_all(&w);
    w.sh("git mv .env .env.example; git commit -qm example");
    w.granted(&[], "git status").ok();
    w.sh("echo STRIPE= > .env.example; git commit -qam blank");
    w.granted(&[], "git show HEAD~2:.env").ok().omits(LIVE);
}

#[test]
fn bare_repositories_partial_clones_and_submodules_that_are_not_checked_out_are_searched() {
    let w = project();
    commit_all(&w);
    w.sh("echo two > notes; git commit -qam two; git config uploadpack.allowFilter true
          mkdir ../origin; mv .git .env notes ../origin; git init -q; git clone -q --bare ../origin bare.git
          git clone -q --filter=tree:0 \"file://$PWD/../origin\" partial; rm partial/.env
          git -c protocol.file.allow=always submodule -q add \"$PWD/../origin\" sub; git submodule -q deinit -f sub");
    for folder in ["bare.git", "partial/.git", ".git/modules/sub"] {
        let run = w.granted(&[], &format!("git --git-dir {folder} show HEAD:.env")).ok();
        run.omits(LIVE).says("STRIPE=skillrein-placeholder");
    }
}

#[test]
fn a_version_that_a_partial_clone_fetches_later_is_masked_then() {
    let w = World::new();
    w.sh("git init -q -b main ../origin; cd ../origin; git config uploadpack.allowFilter true
          git config user.name Tester; git config user.email t@example.test
          echo one > notes; git add .; git commit -qm one");
    w.sh("git clone -q --filter=blob:none \"file://$PWD/../origin\" .");
    w.write("../origin/.env.prod", ENV);
    w.sh("git -C ../origin add .; git -C ../origin commit -qm two; git fetch -q");
    w.granted(&[], "true").ok();
    w.sh("git pull -q; git rm -q .env.prod");
    w.granted(&[], "git show HEAD:.env.prod").ok().omits(LIVE).says("STRIPE=skillrein-placeholder");
}

#[test]
fn a_granted_folder_outside_the_workspace_is_searched_with_its_history() {
    let w = project();
    commit_all(&w);
    w.sh("mkdir ../other; mv .git .env notes ../other");
    let read = "cat ../other/notes ../other/.env; git -C ../other show HEAD:.env";
    let other = w.ws.with_file_name("other").display().to_string();
    for kind in ["fs.read", "fs.write.irrev"] {
        let run = w.granted(&[&format!("{kind}({other}/**)")], read).ok().omits(LIVE);
        run.says("one").says("STRIPE=skillrein-placeholder");
    }
    let caps = [format!("fs.read({other}/**)"), format!("fs.read({other}/.env)")];
    w.granted(&[&caps[0], &caps[1]], read).ok().says(LIVE).omits("placeholder");
}

#[test]
fn a_check_of_the_repository_says_that_placeholders_are_no_damage() {
    let w = project();
    commit_all(&w);
    for packing in ["", "git gc -q"] {
        w.sh(packing);
        w.granted(&[], "git fsck 2>&1 | cat").says("versions of .env").says("no damage");
    }
}

#[test]
fn so_are_its_versions_from_before_it_had_a_secrets_name() {
    const OLD: &str = "RotatedValue9912";
    for (name, change) in [
        ("env.txt", "git mv env.txt .env"),
        ("env.txt", "git mv env.txt .env; seq -f K%g=AnotherValue1 9 >> .env; git add .env"),
        ("env.txt", "git mv env.txt b; echo A=1 >> b; git commit -qam b; git mv b .env"),
        (
            "env.txt",
            "cp env.txt .env; echo A=1 >> .env; git add .env; git commit -qm copy; git rm -q env.txt .env",
        ),
        ("settings.py", "cp settings.py .env; echo A=1 >> .env; git rm -q settings.py"),
    ] {
        let w = World::new();
        w.write(name, format!("STRIPE={OLD}\n"));
        commit_all(&w);
        w.write(name, ENV);
        w.sh("git commit -qam rotate");
        w.granted(&[], "git log -p").ok().says(OLD);
        w.sh(&format!("{change}; git commit -qm moved; git gc -q"));
        let run = w.granted(&[], "git cat-file --batch-all-objects --batch").ok();
        run.omits(LIVE).omits(OLD).says("STRIPE=skillrein-placeholder");
        let old = format!("git checkout main^{{/start}} -- {name}");
        w.granted(&["fs.write.irrev(**)"], &old).exits(77).says("in place of values");
        w.granted(&["fs.read(.env)"], "git log -p").ok().says(OLD);
    }
}

#[test]
fn a_file_that_it_was_copied_from_is_masked_only_while_it_had_the_values() {
    let w = World::new();
    w.write("app.conf", "NAME=first-of-its-names\n");
    w.sh("mkdir many; for i in $(seq 300); do echo $i > many/$i; done");
    commit_all(&w);
    w.write("app.conf", ENV);
    w.sh("git commit -qam key; echo NAME=last-of-its-names > app.conf; git commit -qam scrub
          git clone -q --bare . other.git");
    w.granted(&[], "git log -p").ok().says(LIVE);
    w.write(".env", ENV);
    w.granted(&[], "git -C other.git log -p").ok().omits(LIVE);
    w.sh("rm -r other.git; echo A=1 >> .env");
    // Another workspace has searched nothing yet.
    w.sh("cp -r . ../second");
    let mut w = w;
    for folder in [w.ws.clone(), w.root.join("second")] {
        w.ws = folder;
        let script = "git log -p; echo > app.conf; git checkout -q app.conf";
        w.granted(&["fs.write.irrev(**)"], script).ok().omits(LIVE).says("first-of-its-names");
        assert_eq!(w.read("app.conf"), "NAME=last-of-its-names\n");
    }
}

#[test]
fn a_running_command_sees_the_index_that_goes_with_the_persons_commit() {
    let w = project();
    w.write(".gitignore", ".agents\n");
    commit_all(&w);
    w.installed("s", &[], &[]);
    let commit = |n: u8| w.sh(&format!("echo {n} > new{n}; git add new{n}; git commit -qm c{n}"));
    let look = "git status --porcelain; git log -1 --format=%s";
    let held = w.hold(&["--skill", "s"], &format!("echo held; read _; {look}; exit"));
    commit(1);
    assert_eq!(held.release().ok().stdout, "c1\n");

    let mut agent = w.agent();
    agent.activate("s");
    let server = agent.hold("git status --porcelain", look);
    commit(2);
    agent.release(server).ok().says("c2").omits("new2").omits(".env");
    agent.close();
    assert_eq!(w.sh("git status --porcelain; git ls-files -v .env"), "H .env\n");
}

#[test]
fn so_does_a_command_beside_a_server_that_never_ran_git() {
    let w = project();
    w.write(".gitignore", ".agents\n");
    // With a name of this length, the flags make its entry longer.
    w.write("prod1.env", ENV);
    // Git would write the index again for files that are as new as it is.
    w.sh("touch -d yesterday .env .gitignore *");
    commit_all(&w);
    w.installed("s", &[], &["fs.write.irrev(**)"]);
    let mut agent = w.agent();
    agent.activate("s");
    let server = agent.hold("", "");
    agent.exec("true").ok();
    w.sh("echo two > notes; git commit -qam two");
    agent.exec("git status --porcelain").ok().omits("notes").omits("index");
    agent.exec("echo three > notes; git commit -qam three").ok();
    agent.release(server).ok();
    agent.close();
    assert_eq!(w.sh("git status --porcelain; git log -1 --format=%s"), "three\n");
}

#[test]
fn a_clean_rebuild_deletes_and_replaces_the_copy_in_its_output() {
    let w = project();
    w.write(".gitignore", ".env\ndist\n.next\nbundle\n");
    commit_all(&w);
    let build = "mkdir -p dist .next/standalone bundle; for to in dist .next/standalone bundle; do cp .env $to; done";
    let all = ["fs.write.irrev(**)"];
    w.sh(build);
    w.granted(&[], "rm -rf dist").exits(77);
    w.granted(&all, &format!("rm -rf dist .next bundle; {build}; cat dist/.env")).ok().omits(LIVE);
    assert!(w.read("dist/.env").contains("skillrein-placeholder"));
    w.sh(&format!("{build}; rm -r bundle; echo NEW=LiveValue7731b >> .env"));
    w.granted(&all, "git clean -qfdx dist .next; grep -r STRIPE .").ok().omits(LIVE);
    assert!(!w.exists("dist") && !w.exists(".next") && w.read(".env").starts_with(ENV));
    // This one is no copy.
    w.write("build/.env", "OWN=LiveValue7731c\n");
    w.granted(&all, "rm -rf build").fails().says("fs.read(build/.env)");
    // Nor is one that shares a value, outside what git ignores.
    w.write("bin/.env", format!("{ENV}OWN=LiveValue7731d\n"));
    w.granted(&all, "rm bin/.env; cp .env bin").fails().says("fs.read(bin/.env)");
}

#[test]
fn a_copy_whose_deletion_is_refused_does_not_come_back_unmasked() {
    let w = project();
    w.write("dist/.env", ENV);
    w.installed("s", &[], &[]);
    let mut agent = w.agent();
    agent.activate("s");
    let server = agent.hold("", "ln dist/.env linked; cat linked dist/.env");
    agent.exec("rm -r dist").fails().says("Nothing was written");
    agent.release(server).fails().omits(LIVE);
    agent.exec("cat dist/.env").ok().says("placeholder");
    agent.close();
    assert_eq!(w.read("dist/.env"), ENV);
}

#[test]
fn a_local_clone_that_would_lack_a_version_names_the_grant() {
    let w = project();
    commit_all(&w);
    for packing in ["", "git gc -q"] {
        w.sh(packing);
        for from in ["\"file://$PWD\"", "--no-hardlinks .", "--bare \"file://$PWD\""] {
            let clone = format!("git clone -q {from} twin");
            w.granted(&["fs.write.irrev(**)"], &clone).fails().says("fs.read(.env)");
            assert!(!w.exists("twin"), "{packing} {from}");
        }
    }
    let caps = ["fs.write.irrev(**)", "fs.read(.env)"];
    w.granted(&caps, "git clone -q \"file://$PWD\" /tmp/twin; cat /tmp/twin/.env").ok().says(LIVE);
}

#[test]
fn a_folder_that_cannot_be_listed_stays_shut_and_stops_no_command() {
    let w = World::new();
    let shut = w.write("../shared/shut/.env", ENV).with_file_name("");
    w.write("../shared/notes", "one");
    w.sh("chmod 644 ../shared/shut/.env; chmod 311 ../shared/shut");
    // Root can list any folder of its own. A person cannot give one away, and need not.
    let _ = std::os::unix::fs::chown(&shut, Some(12345), Some(12345));
    let grant = format!("fs.read({})", w.root.join("shared").display());
    w.granted(&[&grant], "cat ../shared/notes; cat ../shared/shut/.env || :")
        .ok()
        .says("one")
        .omits(LIVE);
    w.sh("chmod 755 ../shared/shut");
}
