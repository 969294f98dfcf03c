//! The agents that skillrein knows, and finding the skills that they would load.

#![forbid(unsafe_code)]

pub mod claude;
mod find;
mod folders;
mod jsonc;
pub mod opencode;
mod spec;

pub use find::{Found, Search};
pub use folders::{Folders, Root, by_name, texts};
pub use jsonc::settings;
pub use spec::{AGENT_FILES, AGENTS, Agent, AgentSpec, project_roots};
