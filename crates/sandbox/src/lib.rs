//! Namespaces, staging, effects, commit and the egress proxy. `docs/sandbox.md` is the manual.
//!
//! The supervisor describes a `View`, and `launch` starts this same binary as PID 1 of new
//! namespaces (`init`), which builds that view and runs the command. Writes land in overlay
//! layers, which `effects` reads and `commit` moves into place. A harness gets an `Enclosure`.

mod agent_settings;
mod area;
mod capture;
mod clock;
mod closed;
mod commit;
mod database;
mod effects;
mod enclosure;
mod environment;
pub mod git_ssh;
mod hints;
pub mod init;
mod job;
mod launch;
mod layer;
mod links;
mod loopback;
mod mounts;
mod moves;
mod network;
mod package_settings;
mod private_files;
mod remedies;
mod set_aside;
mod settled;
mod signals;
mod staging;
pub mod stand_in;
mod sys;
mod tool_settings;
mod toolchains;
mod view;
mod wire;
mod writers;

pub use agent_settings::agent_folders;
pub use area::{Area, Role};
pub use capture::Capture;
pub use clock::Moment;
pub use closed::{is_program, program_folders};
pub use commit::{
    Origin, Source, commit, interrupted_session, may_be_interrupted_in, old_name, recover, way_out,
};
pub use database::{database_of, has_rows, journals_of, may_be_database};
pub use effects::{Staged, StartState};
pub use enclosure::{
    Access, Cover, Enclosure, Graft, Layout, MASKS, Mask, Restored, read_attempts,
};
pub use environment::{Environment, is_reserved_variable};
pub use hints::{hints, hints_for_variables, missing_variables};
pub use init::closed::can_close;
pub use job::Job;
use job::shell_status;
pub use launch::{
    Attempt, Confinement, Ending, Frozen, Mounted, Running, Sandbox, SandboxRoot, Symptoms,
    WorkspaceMount,
};
pub use layer::{Claims, Extracted, Selection, SharedLayer, Taken};
pub use loopback::{Listeners, Loopback};
pub use moves::{Opened, copy_node, with_access};
pub use network::{MountService, Network};
pub use private_files::private_system_files;
pub use remedies::remedies;
pub use set_aside::SetAside;
pub use signals::catch_signals;
pub use staging::{Sharing, Staging};
pub use stand_in::KIT;
pub use sys::{session_id, unshare_mounts};
pub use tool_settings::system_git;
pub use toolchains::SYSTEM;
pub use view::{MAX_MATCHES, Sight, TrackedMasks, View};
pub use wire::{Channel, MAX_FORWARDS, close_in_background, listen_in};
pub use writers::Writers;
