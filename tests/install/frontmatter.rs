use serde_json::{Value, json};

use crate::support::World;

fn row_of(bytes: impl AsRef<[u8]>) -> Value {
    let w = World::new();
    w.write("skills/s/SKILL.md", bytes);
    w.row("skills/s")
}

#[test]
fn a_colon_in_a_description_is_read_warned_of_and_pinned() {
    let w = World::new();
    w.write(
        "skills/s/SKILL.md",
        "---\nname: s\ndescription: Greets people. Usage: greet NAME\n---\n",
    );
    assert_eq!(w.row("skills/s")["frontmatter"]["description"], "Greets people. Usage: greet NAME");
    w.run(&["status"]).ok().says("SKILL.md:3: `description`").says("put the value in quotes");
    w.add("skills/s", &[]).ok().says("SKILL.md:3");
    w.run(&["verify"]).ok();
}

#[test]
fn a_lower_case_file_name_is_listed_vetted_and_warned_of() {
    let w = World::new();
    w.write("skills/s/skill.md", crate::fixtures::skill_md("s"));
    w.approve("skills/s", &[]);
    w.run(&["status"]).ok().says("pass").says("agents on Linux load only a file named SKILL.md");
}

#[test]
fn every_spelling_of_allowed_tools_has_one_meaning() {
    for spelling in [
        "Bash(gh pr:*, git log) Read",
        "Bash(gh pr:*, git log), Read",
        "\"Bash(gh pr:*, git log),Read\"",
        "[Bash(gh pr:*, git log), Read]",
        "[\"Bash(gh pr:*, git log)\", \"Read\"]",
        "\n  - Bash(gh pr:*, git log)\n  - Read",
        "\n- Bash(gh pr:*, git log)\n- Read",
    ] {
        let row =
            row_of(format!("---\ndescription: d\nallowed-tools: {spelling}\nvendor: 1\n---\n"));
        assert_eq!(
            row["frontmatter"]["allowedTools"],
            json!(["Bash(gh pr:*, git log)", "Read"]),
            "{spelling}"
        );
        assert_eq!(
            (&row["frontmatter"]["otherKeys"], &row["warnings"]),
            (&json!(["vendor"]), &json!([]))
        );
    }
}

#[test]
fn allowed_tools_is_shown_as_a_request_and_an_author_as_a_claim() {
    let w = World::new();
    w.write(
        "skills/s/SKILL.md",
        "---\ndescription: d\nallowed-tools: Read\nmetadata:\n  author: Big Co\n---\n",
    );
    w.run(&["status"]).ok().says("asks to use without a prompt: Read");
    assert_eq!(w.row("skills/s")["origin"]["result"], "unsigned");
    w.add("skills/s", &[]).ok().says("claims to be by Big Co").says("origin: unsigned");
    assert!(w.lock().contains("\"caps\":[]"));
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let plain = "---\nname: 1.10\ndescription: >\n  Café\n  no\nlicense: MIT\n---\nBody\n";
    let expected = row_of(plain)["frontmatter"].clone();
    assert_eq!([&expected["name"], &expected["description"]], ["1.10", "Café no"]);
    for text in [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace("---\n", "--- \n"),
        plain.replace("name:", "# a comment\n\nname:"),
        plain.replace("\nBody\n", ""),
    ] {
        let row = row_of(&text);
        assert_eq!((&row["frontmatter"], &row["warnings"]), (&expected, &json!([])), "{text:?}");
    }
    let row = row_of(Vec::from_iter(
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes),
    ));
    assert_eq!(
        (&row["frontmatter"], &row["warnings"][0]["fix"]),
        (&expected, &json!("save it as UTF-8"))
    );
}

#[test]
fn what_makes_an_agent_skip_a_skill_is_given_with_its_line_and_fix() {
    let deep = format!("---\ndescription: d\nmetadata: {}\n---\n", "[".repeat(5_000));
    for (text, line, fix) in [
        (&b"# Only a title\n"[..], 1, "begin with"),
        (b"\n---\ndescription: d\n---\n", 1, "remove them"),
        (b"---\ndescription: d\n", 1, "close it"),
        (b"---\nname: s\n---\n", 1, "add `description:`"),
        (b"---\ndescription: d\ndescription: e\n---\n", 3, "keep one"),
        (b"---\nname: s\ndescription: \"open\n---\n", 3, "close the quotes"),
        (b"---\ndescription: d\nmetadata:\n\tauthor: a\n---\n", 4, "spaces"),
        (b"---\nname: s\ndescription: caf\xe9\n---\n", 3, "UTF-8"),
        (deep.as_bytes(), 3, "quotes"),
    ] {
        let row = row_of(text);
        let warning = &row["warnings"][0];
        assert_eq!(warning["line"], line, "{row}");
        assert!(warning["fix"].as_str().unwrap().contains(fix), "{row}");
        assert!(row["digest"].is_string());
    }
}
