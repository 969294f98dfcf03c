//! Fuzz targets for hooks' payloads and for patches.

use std::path::Path;

use serde_json::{Value, json};
use skillrein_runtime::{Act, Change, Edit, HookEvent};

use super::{HarnessAdapter, Payload, claude, codex, gemini, opencode, patch};
use crate::fuzzing;

const TEXT: &str = "a\nb  \nc\n\nb\nd\n";
const PATCH: &str = "*** Begin Patch\n*** Add File: n\n+1\n*** Delete File: d/e\n\
    *** Update File: u\n*** Move to: m\n@@ a\n-b\n+y\n c\n@@\n d\n+z\n*** End of File\n*** End Patch\n";

/// Neither Rust's `trim` nor JavaScript's would make another path of it.
fn is_plain(path: &Path) {
    let text = path.to_str().unwrap();
    assert_eq!(text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'), text);
    assert!(!text.is_empty() && !text.contains('\0'));
}

fn are_sound(edits: &[Edit], old: &str) {
    assert!(!edits.is_empty());
    for Edit { path, change } in edits {
        is_plain(path);
        if let Change::From(source, predict) = change {
            assert!(edits.iter().any(|edit| edit.path == *source), "a move also deletes");
            predict(old);
        }
    }
}

/// In each dialect, a call is gated or refused. A rewritten command is one argument of the wrapper.
#[test]
fn hook() {
    let before = |tool: &str, input: Value| json!({"hook_event_name": "PreToolUse", "cwd": "/w", "tool_name": tool, "tool_input": input});
    let edit = json!({"file_path": "f", "old_string": "b", "new_string": "x", "replace_all": true});
    let seeds = [
        before("Bash", json!({"command": "echo 'a'", "description": "d"})),
        before("run_shell_command", json!({"command": "ls", "skillrein_pass": "1"})),
        before("Edit", edit.clone()),
        before("replace", edit),
        before("write", json!({"filePath": "/w/f", "content": "c"})),
        before("write_file", json!({"file_path": "f", "content": "c"})),
        before("Read", json!({"file_path": "~/f"})),
        before("Skill", json!({"skill": "pdf"})),
        before("Glob", json!({"path": "a", "pattern": "../b/**/*.{c,d}"})),
        before("read_many_files", json!({"include": ["/a/*", "b"]})),
        before("WebFetch", json!({"url": "https://u@a.test:8/p"})),
        before("web_fetch", json!({"prompt": "see http://a.test and https://[::1]/"})),
        before("apply_patch", json!({"command": PATCH, "patchText": PATCH})),
        before("mcp__s__t", fuzzing::nested(63).parse().unwrap()),
        json!({"hook_event_name": "BeforeTool", "cwd": "/", "tool_name": "t",
               "mcp_context": {"server_name": "s", "tool_name": "t"}, "permission_mode": "plan"}),
        json!({"hook_event_name": "AfterTool", "tool_use_id": "1", "tool_response": {"error": [1]}}),
        json!({"hook_event_name": "UserPromptSubmit", "cwd": "/w", "prompt": "p"}),
        json!({"hook_event_name": "UserPromptExpansion", "command_name": "pdf"}),
    ];
    let adapters: [Box<dyn HarnessAdapter>; 4] = [
        Box::new(claude::Claude),
        Box::new(codex::Codex::default()),
        Box::new(gemini::Gemini::new().unwrap()),
        Box::new(opencode::OpenCode),
    ];
    fuzzing::run(5000, &seeds.map(|seed| seed.to_string()), move |input| {
        let Ok(payload) = Payload::parse(input) else { return false };
        assert!(fuzzing::depth(&payload.tool_input) < 64);
        let plain: Option<Value> = serde_json::from_slice(input).ok();
        assert!(plain.as_ref().is_none_or(Value::is_object));
        let is_call = plain.is_some_and(|value| {
            value["hook_event_name"] == "PreToolUse" || value["hook_event_name"] == "BeforeTool"
        });
        for adapter in &adapters {
            match payload.event(&**adapter) {
                Ok(Some(HookEvent::Before(call))) => {
                    assert!(call.cwd.is_absolute());
                    match &call.act {
                        Act::Shell => runs_as_written(&payload, &**adapter),
                        Act::Write(edits) => are_sound(edits, TEXT),
                        Act::Read { paths, .. } => assert!(!paths.is_empty()),
                        Act::Send(hosts) => assert!(!hosts.is_empty()),
                        Act::Internal | Act::Skill(_) | Act::Invoke { .. } => {}
                        Act::RunUnconfined(_) => {
                            panic!("a harness runs nothing unconfined by its own tool")
                        }
                    }
                }
                Ok(_) => assert!(!is_call, "a call goes ungated"),
                Err(why) => assert!(!why.is_empty()),
            }
        }
        true
    });
}

/// Where the answer rewrites a command, all of it is one argument of our shell.
fn runs_as_written(payload: &Payload, adapter: &dyn HarnessAdapter) {
    let (script, answer) = (payload.text("command").unwrap(), json!(adapter.allow(payload)));
    assert!(!script.contains('\0'));
    for input in ["updatedInput", "tool_input"] {
        if let Some(line) = answer["hookSpecificOutput"][input]["command"].as_str() {
            assert_eq!(shlex::split(line).unwrap(), [super::SHELL, "-c", script]);
        }
    }
}

/// Every file that a lenient reader would find is gated, under a path that no harness would trim.
#[test]
fn patch() {
    let crlf =
        "*** Begin Patch\r\n*** Update File: a b\r\n@@\r\n-a\r\n\r\n+\u{e9}\r\n*** End Patch";
    let seeds = [PATCH, crlf].map(|patch| format!("{TEXT}\x01{patch}"));
    fuzzing::run(20_000, &seeds, |input| {
        let parts = str::from_utf8(input).ok().and_then(|text| text.split_once('\x01'));
        let Some((old, patch)) = parts else { return false };
        let Ok(edits) = patch::edits(patch) else { return false };
        are_sound(&edits, old);
        // Whatever file the most lenient reader would find is gated.
        for line in patch.lines().map(|line| line.trim_start_matches(['\u{feff}', ' ', '\t'])) {
            let headers = ["*** Add File:", "*** Delete File:", "*** Update File:", "*** Move to:"];
            if let Some(path) = headers.iter().find_map(|header| line.strip_prefix(header)) {
                assert!(edits.iter().any(|edit| edit.path == Path::new(path.trim())), "{path}");
            }
        }
        // A prediction has no line that is in neither the file nor the patch.
        for edit in &edits {
            let Change::From(_, predict) = &edit.change else { continue };
            let new = predict(old).unwrap_or_default();
            assert!(new.lines().all(|line| old.contains(line) || patch.contains(line)));
        }
        true
    });
}
