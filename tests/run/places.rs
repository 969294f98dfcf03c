//! Every place that each harness loads skills from, held against the harness itself.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    for_each_harness,
    harness::{Harness, Harness::*, Session},
    support::{Run, World},
};

/// The folders that a harness reads when it is started in `sub` with these arguments and variables.
#[derive(Default)]
struct Places {
    skills: Vec<&'static str>,
    commands: Vec<&'static str>,
    workflows: Vec<&'static str>,
    /// Those that only the command line names, of which `status` cannot know.
    by_argument: Vec<&'static str>,
    /// Folders that it looks into and finds no skill in, or that it fills itself.
    inert: Vec<&'static str>,
    arguments: Vec<String>,
    variables: Vec<(&'static str, String)>,
}

fn set_up(w: &World, h: Harness) -> Places {
    let at = |path: &str| w.root.join(path).display().to_string();
    let save = |path: &str, value: Value| drop(w.write(at(path), value.to_string()));
    let words = |text: &'static str| Vec::from_iter(text.split_whitespace());
    match h {
        Claude => {
            let market = |name: &str, plugins: Value| {
                let catalogue = json!({"name": name, "owner": {"name": "x"}, "plugins": plugins, "renames": {"old-c": "c"}});
                save(&format!("{name}/.claude-plugin/marketplace.json"), catalogue);
                json!({"source": {"source": "directory", "path": at(name)}, "installLocation": at(name), "lastUpdated": "2026-01-01T00:00:00.000Z"})
            };
            let local = market(
                "local",
                json!([{"name": "a", "source": "./a"}, {"name": "b", "source": "./", "strict": false, "skills": ["./listed"], "commands": ["./prompts"]}]),
            );
            let declared = market("declared", json!([{"name": "c", "source": "./c"}]));
            let remote = |name: &str, plugin: &str, store: &str| {
                let clone = format!("{store}/marketplaces/{name}");
                let catalogue = json!({"name": name, "owner": {"name": "x"}, "plugins": [{"name": plugin, "source": "./p"}]});
                save(&format!("{clone}/.claude-plugin/marketplace.json"), catalogue);
                json!({"source": {"source": "github", "repo": "x/x"}, "installLocation": at(&clone), "lastUpdated": "2026-01-01T00:00:00.000Z"})
            };
            let store = "home/.claude/plugins";
            let known = json!({"local": local, "far": remote("far", "d", store), "seeded": remote("seeded", "e", "seed")});
            save(&format!("{store}/known_marketplaces.json"), known);
            let installed = |path: &str| json!([{"scope": "user", "installPath": at(&format!("{store}/cache/{path}/1")), "version": "1"}]);
            let list = json!({"version": 2, "plugins": {"a@local": installed("local/a"), "d@far": installed("far/d")}});
            save(&format!("{store}/installed_plugins.json"), list);
            save("seed/known_marketplaces.json", json!({"seeded": remote("seeded", "e", "seed")}));
            save("local/a/.claude-plugin/plugin.json", json!({"name": "a", "skills": "./more"}));
            save("many/f/.claude-plugin/plugin.json", json!({"name": "f"}));
            let enabled = ["a@local", "b@local", "old-c@declared", "d@far", "e@seeded"];
            let settings = json!({
                "enabledPlugins": Value::from_iter(enabled.map(|id| (id, true))),
                "additionalMarketplaces": {"declared": {"source": declared["source"]}},
                "env": {"CLAUDE_CODE_PLUGIN_DIRS": at("by-setting")},
            });
            save("home/.claude/settings.json", settings);
            Places {
                skills: words(
                    "project/.claude/skills project/sub/.claude/skills home/.claude/skills local/a/skills local/a/more \
                     local/listed declared/c/skills home/.claude/plugins/cache/far/d/1/skills \
                     seed/cache/seeded/e/1/skills by-setting/skills added/.claude/skills many/f/skills",
                ),
                commands: words(
                    "project/.claude/commands project/sub/.claude/commands home/.claude/commands local/a/commands \
                     local/prompts declared/c/commands home/.claude/plugins/cache/far/d/1/commands \
                     seed/cache/seeded/e/1/commands by-setting/commands added/.claude/commands many/f/commands",
                ),
                workflows: words(
                    "project/.claude/workflows home/.claude/workflows local/a/workflows",
                ),
                by_argument: words("added many"),
                // A plugin's usual folders, where its entry or a folder of plugins names others.
                inert: words("local/skills local/commands many/skills many/commands"),
                arguments: vec![
                    format!("--add-dir={}", at("added")),
                    format!("--plugin-dir={}", at("many")),
                ],
                variables: vec![
                    ("CLAUDE_CODE_PLUGIN_SEED_DIR", at("seed")),
                    // Otherwise it has no room to describe them all.
                    ("SLASH_COMMAND_TOOL_CHAR_BUDGET", "100000".into()),
                ],
            }
        }
        Codex => Places {
            skills: words(
                "project/.agents/skills project/.codex/skills project/sub/.agents/skills project/sub/.codex/skills \
                 home/.agents/skills home/.codex/skills",
            ),
            ..Places::default()
        },
        Gemini => {
            for (name, folder) in [("own", "home/.gemini/extensions/own"), ("linked", "linked")] {
                save(
                    &format!("{folder}/gemini-extension.json"),
                    json!({"name": name, "version": "1.0.0"}),
                );
            }
            let record = json!({"type": "link", "source": at("linked")});
            save("home/.gemini/extensions/linked/.gemini-extension-install.json", record);
            Places {
                skills: words(
                    "project/sub/.gemini/skills project/sub/.agents/skills home/.gemini/skills home/.agents/skills \
                     home/.gemini/extensions/own/skills linked/skills",
                ),
                ..Places::default()
            }
        }
        OpenCode => {
            // One file's list replaces another's, so the other sources have a test of their own.
            save("project/sub/opencode.json", json!({"skills": {"paths": ["near", "~/far"]}}));
            Places {
                skills: words(
                    "project/.opencode/skills project/.opencode/skill project/.claude/skills project/.agents/skills \
                     project/sub/.opencode/skills project/sub/.opencode/skill project/sub/.claude/skills project/sub/.agents/skills \
                     home/.opencode/skills home/.opencode/skill home/.claude/skills home/.agents/skills \
                     home/.config/opencode/skills home/.config/opencode/skill moved/skills moved/skill \
                     project/sub/near home/far",
                ),
                variables: vec![("OPENCODE_CONFIG_DIR", at("moved"))],
                ..Places::default()
            }
        }
    }
}

/// Puts a skill into each place, and returns their folders and names.
fn plant(w: &World, places: &Places, kind: &str) -> Vec<(PathBuf, String)> {
    let all = places.skills.iter().chain(&places.commands).chain(&places.workflows);
    let plant = |(number, place): (usize, &&str)| {
        let (folder, name) = (w.root.join(place), format!("{kind}-{number:02}"));
        if places.skills.contains(place) {
            return (w.install(folder.to_str().unwrap(), &name, "it").into(), name);
        } else if places.commands.contains(place) {
            w.write(folder.join(format!("{name}.md")), "---\ndescription: Go.\n---\nGo.\n");
        } else {
            let meta = json!({"name": name, "description": "Go."});
            w.write(folder.join(format!("{name}.js")), format!("export const meta = {meta};\n"));
        }
        (folder, name)
    };
    all.enumerate().map(plant).collect()
}

/// The folders with a skill folder's name that a trace shows it to have looked for.
fn looked_for(trace: &str, root: &Path) -> BTreeSet<PathBuf> {
    let paths = trace.split('"').filter_map(|text| Path::new(text).strip_prefix(root).ok());
    let is_named_so = |path: &&Path| ["skills", "skill"].iter().any(|name| path.ends_with(name));
    let outermost = paths.filter_map(|path| path.ancestors().filter(is_named_so).last());
    outermost.map(Path::to_owned).collect()
}

for_each_harness!(only_approved_skills_reach_the_model);
fn only_approved_skills_reach_the_model(w: &World, h: Harness) {
    let places = set_up(w, h);
    let approved = plant(w, &places, "approved");
    let folders = approved.iter().map(|(folder, _)| folder);
    Run::of(w.command(&["approve", "--yes"]).args(folders)).ok();
    let strangers = plant(w, &places, "stranger");
    let start = |mut command: std::process::Command| {
        let session = Session::new(w, h, vec![]);
        command.arg(h.name()).args(h.headless("Go.")).args(&places.arguments);
        command.current_dir(w.ws.join("sub")).envs(places.variables.clone());
        (Run::of(session.log_in(&mut command)).ok(), session.model)
    };
    let unheard = |model: &crate::model::Model, planted: &[(PathBuf, String)]| {
        Vec::from_iter(planted.iter().filter(|(_, name)| !model.heard(name)).cloned())
    };

    let (run, model) = start(w.command(&["run", "--"]));
    run.says("pass: the log");
    assert_eq!(unheard(&model, &approved), []);
    assert!(!model.heard("stranger-"), "only {:?} stayed away", unheard(&model, &strangers));

    // Left to itself it loads from each of them, and looks in no other.
    let (mut strace, trace) = (w.program("strace"), w.root.join("trace"));
    strace.args(["-f", "--seccomp-bpf", "-s", "4096", "-e", "trace=%file", "-o"]).arg(&trace);
    assert_eq!(unheard(&start(strace).1, &strangers), []);
    let mut others = looked_for(&w.read(trace), &w.root);
    assert!(others.contains(Path::new(places.skills[0])), "{others:?}");
    others.retain(|it| !places.skills.iter().chain(&places.inert).any(|known| it == *known));
    assert_eq!(others, BTreeSet::new());

    let mut status = w.command(&["status", "--json"]);
    let listed =
        Run::of(status.current_dir(w.ws.join("sub")).envs(places.variables.clone())).stdout;
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
    for (folder, _) in strangers {
        let row = listed.iter().find(|row| row["path"] == folder.to_str().unwrap());
        let is_listed = row.is_some_and(|row| {
            row["status"] != "pass" && row["agents"].as_array().unwrap().contains(&h.name().into())
        });
        let is_unknown = places.by_argument.iter().any(|it| folder.starts_with(w.root.join(it)));
        assert!(is_listed || is_unknown, "{}: {row:?}", folder.display());
    }
}
