//! The agents that skillrein knows, and finding the skills that they would load.

#![forbid(unsafe_code)]

mod find;
mod folders;
mod jsonc;
mod spec;

pub use find::{Found, Search};
pub use folders::{Folders, by_name};
pub use jsonc::settings;
pub use spec::{AGENT_FILES, AGENTS, Agent, AgentSpec, project_roots};
