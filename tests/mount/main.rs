//! `provider` and `mount`, on real FUSE mounts. `scripts/test-mount-as-user` also runs these as an
//! ordinary user.

#![cfg(test)]

mod bytes;
mod lifecycle;
mod model;
mod protocol;
mod provider;
mod rig;
mod skillfs;
#[path = "../support/mod.rs"]
mod support;
mod tools;
mod writes;
