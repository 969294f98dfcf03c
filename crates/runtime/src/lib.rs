//! The supervisor, and the brokers that it asks.
//!
//! A [`Bootstrap`] fixes the trust root and the policy. A [`Supervisor`] then runs one session: every
//! front end hands it [`Command`]s and [`ToolCall`]s.

#![forbid(unsafe_code)]

mod bootstrap;
pub mod broker;
pub mod diff;
mod java;
mod model_access;
pub mod retry;
pub mod secret_value;
pub mod session;
mod supervisor;
mod terminal;
pub mod tls;

pub use bootstrap::{Bootstrap, ConfinedAgent, SessionKind, Terms};
pub use session::{Asked, Deciders, Denial, Gated, IsCancelled};
pub use supervisor::{
    Act, Catalogue, Change, Command, Discovery, Edit, Executor, FAILED, Finished, FoundSkill,
    FrontEnd, Handle, HarnessLayout, HookEvent, LaunchSpec, ListedSkill, LoadedSkill, PathUse,
    Permit, REFUSED, Rewritten, SandboxPool, SkillPlace, Supervisor, TemporaryAccess, ToolCall,
    is_probe, suspend,
};
