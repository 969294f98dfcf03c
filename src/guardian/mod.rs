//! The ACS Guardian: one skill registry and gate for a fleet.
