//! The lab: its scripts, its judge, its searches and its commands.

#[cfg(feature = "cli")]
mod commands;
mod judge;
mod scripts;
mod searches;
mod stories;
mod tags;

use dotset::lab::{Failure, Flaw, Frame, KernelKind, Lab, Policy, Script, ScriptError, Setup};

fn lab(kernel: KernelKind, policy: Policy, flaw: Option<Flaw>) -> Lab {
    let mut setup = Setup::default();
    (setup.kernel, setup.policy, setup.flaw) = (kernel, policy, flaw);
    Lab::builtin(setup).unwrap()
}

/// Parses a script whose lines are separated by semicolons.
fn script(text: &str) -> Result<Script, ScriptError> {
    text.replace(';', "\n").parse()
}

fn run(text: &str) -> Result<Vec<Failure>, ScriptError> {
    let script = script(text)?;
    Lab::builtin(script.setup()).unwrap().run(&script)
}

/// The frame after each step.
fn frames(lab: &Lab, script: &Script) -> Vec<Frame> {
    let mut run = lab.start(script);
    std::iter::from_fn(|| run.advance().unwrap().then(|| run.frame())).collect()
}
