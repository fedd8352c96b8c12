//! A history written down, and how it is printed.

use std::fmt::{self, Write as _};

use super::{Flaw, KernelKind, Kind, Obstacle, Policy, Setup, Write, expect::Expect, names::Names};

/// A history: some replicas, their steps, and what to expect on the way.
///
/// Parse one from the text of a `.lab` file, and print it to get that text without its comments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    pub(super) names: Names,
    /// `None` prints no line, which suits a kernel that is not built in.
    pub(super) kernel: Option<KernelKind>,
    pub(super) policy: Option<Policy>,
    pub(super) flaw: Option<Flaw>,
    /// The last line of its setup, to blame if the parts do not go together.
    pub(crate) setup_line: usize,
    /// The comment above the `replicas` line.
    pub(crate) intro: String,
    pub(super) lines: Vec<Line>,
}

impl Script {
    /// The longest script, in bytes.
    pub const MAX_BYTES: usize = 1 << 20;
    /// The most replicas in a script.
    pub const MAX_REPLICAS: usize = 16;
    /// The most steps in a script.
    pub const MAX_STEPS: usize = 2_000;
    /// The most `expect` lines in a script.
    pub const MAX_EXPECTS: usize = 10_000;
    /// The longest member, key or value, in bytes.
    pub const MAX_WORD_LEN: usize = 256;

    /// The kernel, policy and flaw that the script asks for.
    pub fn setup(&self) -> Setup {
        Setup {
            kernel: self.kernel.unwrap_or_default(),
            policy: self.policy.unwrap_or_default(),
            flaw: self.flaw,
        }
    }

    /// The replicas' names.
    pub(crate) fn replicas(&self) -> &[String] {
        self.names.all()
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "replicas {}", self.replicas().join(" "))?;
        let setup = [
            ("kernel", self.kernel.map(KernelKind::name)),
            ("policy", self.policy.map(Policy::name)),
            ("flaw", self.flaw.map(Flaw::name)),
        ];
        for (key, name) in setup {
            name.map_or(Ok(()), |name| writeln!(f, "{key} {name}"))?;
        }
        writeln!(f)?;
        self.lines.iter().try_for_each(|line| match &line.item {
            Item::Step(step) => writeln!(f, "{}", step.text(&self.names)),
            Item::Expect(expect) => writeln!(f, "{}", expect.text(&self.names)),
        })
    }
}

/// A script cannot be read, or one of its steps cannot be taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
#[non_exhaustive]
pub struct ScriptError {
    /// The line, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub cause: String,
    /// What is in the step's way, if the line itself is well formed.
    pub(crate) obstacle: Option<Obstacle>,
}

impl ScriptError {
    pub(super) fn malformed(line: usize, cause: String) -> Self {
        Self {
            line,
            cause,
            obstacle: None,
        }
    }

    pub(super) fn blocked(line: usize, obstacle: Obstacle) -> Self {
        Self {
            line,
            cause: obstacle.to_string(),
            obstacle: Some(obstacle),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Line {
    pub number: usize,
    pub comment: String,
    pub item: Item,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Item {
    Step(Step),
    Expect(Expect),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Write { at: usize, write: Write },
    Duplicate(Envelope),
    Deliver(Envelope),
    Drop(Envelope),
    Partition(usize, usize),
    Heal(usize, usize),
    Merge { from: usize, into: usize },
    Save(usize),
    Restore(usize),
}

impl Step {
    pub fn text(&self, names: &Names) -> String {
        let send = |verb, envelope: Envelope| {
            format!("{verb} {} to {}", envelope.label(), names[envelope.to])
        };
        match *self {
            Self::Write { at, ref write } => format!("{write} at {}", names[at]),
            Self::Duplicate(envelope) => send("duplicate", envelope),
            Self::Deliver(envelope) => send("deliver", envelope),
            Self::Drop(envelope) => send("drop", envelope),
            Self::Partition(a, b) => format!("partition {} {}", names[a], names[b]),
            Self::Heal(a, b) => format!("heal {} {}", names[a], names[b]),
            Self::Merge { from, into } => format!("merge {} into {}", names[from], names[into]),
            Self::Save(at) => format!("save {}", names[at]),
            Self::Restore(at) => format!("restore {}", names[at]),
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let member = Quoted(&self.member);
        match &self.kind {
            Kind::Add => write!(f, "add {member}"),
            Kind::Remove => write!(f, "remove {member}"),
            Kind::Put(value) => write!(f, "put {member} {}", Quoted(value)),
        }
    }
}

/// One copy of a message, on its way to one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Envelope {
    /// From 0, so this is `m1`.
    pub message: usize,
    pub to: usize,
    /// 0 is the original.
    pub copy: usize,
}

impl Envelope {
    pub fn original(message: usize, to: usize) -> Self {
        let copy = 0;
        Self { message, to, copy }
    }

    pub fn label(self) -> String {
        match self.copy {
            0 => format!("m{}", self.message + 1),
            copy => format!("m{} copy{copy}", self.message + 1),
        }
    }
}

/// A word as a script spells it: bare, or in quotes if it would not be read back as one word.
pub(super) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ends_word = |c: char| c.is_whitespace() || c == '#';
        if !self.0.starts_with('"') && !self.0.contains(ends_word) {
            return f.write_str(self.0);
        }
        f.write_char('"')?;
        for c in self.0.chars() {
            if matches!(c, '"' | '\\') {
                f.write_char('\\')?;
            }
            f.write_char(c)?;
        }
        f.write_char('"')
    }
}

/// Text of unknown origin, made short and safe enough for an error message.
pub(super) fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(40).collect();
    let more = if start.len() < text.len() { "..." } else { "" };
    format!("{start:?}{more}")
}

pub(super) fn append_comment(comment: &mut String, more: &str) {
    if !comment.is_empty() && !more.is_empty() {
        comment.push(' ');
    }
    comment.push_str(more);
}
