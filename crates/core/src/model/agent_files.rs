//! What the trusted crates know of agents, none of which they know by name.

/// The paths and programs of all agents together.
#[derive(Debug, Default)]
pub struct AgentFiles {
    /// Where agents look for skills in a project.
    pub skill_folders: Vec<&'static str>,
    /// Names of settings and instructions that an agent obeys, at any depth.
    pub settings: Vec<&'static str>,
    /// The same, under the home folder only.
    pub home_settings: Vec<&'static str>,
    /// Their logins, under the home folder.
    pub credentials: Vec<&'static str>,
    pub programs: Vec<&'static str>,
}

/// Under the home folder.
const CREDENTIALS: &str = ".ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .pgpass .pypirc \
    .npmrc .gitconfig .password-store .vault-token .terraformrc .terraform.d \
    .local/share/keyrings .config/gh .config/gcloud .config/git/credentials .config/google-chrome \
    .config/chromium .mozilla .m2/settings.xml .gradle/gradle.properties .cache/huggingface/token \
    .bash_history .zsh_history";

impl AgentFiles {
    /// The agents' credentials and the person's own, under the home folder. A grant of a folder above
    /// one of these does not show it.
    pub fn all_credentials(&self) -> impl Iterator<Item = &'static str> {
        CREDENTIALS.split_whitespace().chain(self.credentials.iter().copied())
    }
}
