//! What only `dotset lab` asks of a script and a run: their comments, and the steps for a diagram.

use serde::Serialize;

use super::{
    Run, Script,
    script::{Envelope, Item, Step, append_comment},
};

/// A step, with what its script says about it.
#[derive(Debug, Serialize)]
pub(crate) struct NarratedStep {
    /// The step's line.
    pub text: String,
    /// The comment above it.
    pub before: String,
    /// The comments above the `expect` lines that follow it.
    pub after: String,
}

/// One step, as a space-time diagram needs it. Replicas are given by their index.
#[derive(Serialize)]
pub(crate) struct DiagramStep {
    /// The step's line.
    text: String,
    /// The message that it is about, such as `m1`, whichever copy it took.
    message: Option<String>,
    /// Where it starts: the writer, the message's author, or one end of the link.
    from: usize,
    to: usize,
}

impl Script {
    /// The steps, with the comments around them.
    pub(crate) fn narrated_steps(&self) -> Vec<NarratedStep> {
        let mut steps = Vec::new();
        for line in &self.lines {
            match (&line.item, steps.last_mut()) {
                (Item::Step(step), _) => steps.push(NarratedStep {
                    text: step.text(&self.names),
                    before: line.comment.clone(),
                    after: String::new(),
                }),
                (Item::Expect(_), Some(step)) => append_comment(&mut step.after, &line.comment),
                (Item::Expect(_), None) => {}
            }
        }
        steps
    }
}

impl Run<'_> {
    /// The steps so far.
    pub(crate) fn diagram_steps(&self) -> Vec<DiagramStep> {
        let mut messages = 0..;
        let drawn = |&(_, step): &(usize, &Step)| {
            let (message, from, to) = match *step {
                Step::Write { at, .. } => (messages.next(), at, at),
                Step::Duplicate(e) | Step::Deliver(e) | Step::Drop(e) => {
                    (Some(e.message), self.network.author(e), e.to)
                }
                Step::Partition(from, to)
                | Step::Heal(from, to)
                | Step::Merge { from, into: to } => (None, from, to),
                Step::Save(at) | Step::Restore(at) => (None, at, at),
            };
            DiagramStep {
                text: step.text(self.names),
                message: message.map(|message| Envelope::original(message, to).label()),
                from,
                to,
            }
        };
        self.taken.iter().map(drawn).collect()
    }
}
