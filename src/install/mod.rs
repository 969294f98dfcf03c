//! Installing skills against a lock file.
