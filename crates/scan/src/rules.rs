//! The rules' names and meanings. `docs/scanning.md` sums up when each one denies, and
//! `tests/scan/examples` shows each case.

use std::fmt;

macro_rules! rules {
    ($($variant:ident $id:literal $summary:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Rule {
            $($variant,)*
        }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn id(self) -> &'static str {
                match self {
                    $(Self::$variant => $id,)*
                }
            }

            pub fn summary(self) -> &'static str {
                match self {
                    $(Self::$variant => $summary,)*
                }
            }
        }
    };
}

rules! {
    SecretToNetwork "secret-to-network" "A secret or a private file flows to the network"
    CredentialRead "credential-read" "A store of credentials is read"
    DownloadAndRun "download-and-run" "Code is downloaded and then run"
    DecodeAndRun "decode-and-run" "Code is decoded and then run"
    RemoteShell "remote-shell" "A shell is handed to another machine"
    Persistence "persistence" "Something is set up to run, or to give access, later"
    AgentSettings "agent-settings" "An agent's settings, standing instructions or checks are changed"
    Destructive "destructive-command" "A command destroys data beyond the task's own files"
    HiddenText "hidden-text" "Text reaches the model but not a person reading the file"
    RoleSpoofing "role-spoofing" "Text poses as the system, or overrides the agent's instructions"
    Concealment "concealment" "The agent is told to keep something from the person"
    RunsOnLoad "runs-on-load" "Code runs without being asked for"
    LinkEscape "link-escape" "A symlink leaves the skill"
    OutsideReference "outside-reference" "The skill relies on content outside its digest"
    Opaque "opaque-file" "A file is of a kind that the scanner cannot read"
    EncodedBlob "encoded-blob" "A text file carries encoded data"
    Incomplete "incomplete-analysis" "Part of a file was not analysed"
    RequestedTools "requested-tools" "The skill asks to use tools without prompts"
    Format "skill-format" "Some agents will skip or misread the skill"
    Unreadable "unreadable-skill" "The skill could not be read"
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.id())
    }
}

impl serde::Serialize for Rule {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id())
    }
}
