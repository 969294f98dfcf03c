//! Findings and suggested capabilities.
