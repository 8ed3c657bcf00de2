"""The Burn target: from a model and its graph to a Rust crate."""
