//! Scenarios: a run during which steps on a timeline break and change the cluster.

mod churn;
mod director;
mod document;
mod expect;
mod lookout;
mod read;
mod roles;
mod script;
mod source;

pub(crate) use director::{Cue, Director};
pub(crate) use expect::judge;
pub(crate) use script::Script;
pub(crate) use source::{BUILT_IN, Source};
