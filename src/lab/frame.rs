//! What there is to see after a step, with every name spelled out.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use super::{
    Entry, Invariant, Kind, Run,
    script::{Envelope, Quoted},
};

/// The whole lab after one step. It prints as `dotset lab run` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// How many steps have been taken.
    pub step: usize,
    /// The last step's line number; 0 before the first.
    pub line: usize,
    /// The last step; empty before the first.
    pub text: String,
    /// Each replica.
    pub replicas: Vec<ReplicaFrame>,
    /// The messages on their way.
    pub queue: Vec<QueuedMessage>,
    /// The closed links.
    pub partitions: Vec<[String; 2]>,
    /// The five invariants.
    pub invariants: Vec<Verdict>,
}

/// One replica in a [`Frame`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReplicaFrame {
    /// Its name.
    pub name: String,
    /// The visible members, or the keys under multi-value.
    pub members: Vec<String>,
    /// The live tags, by member.
    pub live: Vec<LiveMember>,
    /// The removed tags.
    pub removed: Vec<String>,
    /// Each writer's highest tag, live or removed. They are no vector clock.
    pub maxima: Vec<String>,
    /// How many records its kernel keeps.
    pub stored: usize,
}

/// The live tags of one member or key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LiveMember {
    /// The member or key.
    pub member: String,
    /// All its live tags.
    pub tags: Vec<String>,
    /// Those of them that are `remove` marks.
    pub remove_marks: Vec<String>,
    /// Under multi-value, its concurrent values, equal ones once.
    pub values: Vec<String>,
}

/// One copy of a message, on its way to one replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueuedMessage {
    /// Such as `m1`, or `m1 copy2`.
    pub message: String,
    /// Whether it is a copy. Only an original can be duplicated.
    pub is_copy: bool,
    /// Its author.
    pub from: String,
    /// Its recipient.
    pub to: String,
    /// Its write, the tags which that made and retired, and whatever else it carries.
    pub summary: String,
    /// Whether a partition is in its way.
    pub blocked: bool,
}

/// Whether one invariant holds. The first four, once broken, stay so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The invariant's number.
    pub number: u8,
    /// Its name.
    pub name: &'static str,
    /// Yes or no.
    pub holds: bool,
    /// For a no, the step that it is about.
    pub step: Option<usize>,
    /// For a no, what happened to which tag.
    pub cause: Option<String>,
}

impl Run<'_> {
    /// The lab as it stands.
    pub fn frame(&self) -> Frame {
        let names = self.names;
        let last = self.taken.last();
        let link = |&(a, b): &(usize, usize)| [names[a].clone(), names[b].clone()];
        Frame {
            step: self.taken.len(),
            line: last.map_or(0, |&(line, _)| line),
            text: last.map(|(_, step)| step.text(names)).unwrap_or_default(),
            replicas: (0..names.len()).map(|at| self.replica(at)).collect(),
            queue: self.network.queue.iter().map(|&e| self.queued(e)).collect(),
            partitions: self.network.partitions.iter().map(link).collect(),
            invariants: self.verdicts(),
        }
    }

    fn replica(&self, at: usize) -> ReplicaFrame {
        let view = &self.replicas.views()[at];
        let live: Vec<_> = view.live.iter().collect();
        let by_member = live.chunk_by(|a, b| a.member == b.member);
        ReplicaFrame {
            name: self.names[at].clone(),
            members: view.members.iter().map(ToString::to_string).collect(),
            live: by_member.map(|entries| self.live_member(entries)).collect(),
            removed: self.names.tags(&view.removed),
            maxima: self.names.tags(&view.maxima()),
            stored: self.replicas.stored(at),
        }
    }

    fn live_member(&self, entries: &[&Entry]) -> LiveMember {
        let removes = entries.iter().filter(|entry| entry.kind == Kind::Remove);
        let values = entries.iter().filter_map(|entry| match &entry.kind {
            Kind::Put(value) => Some(value.to_string()),
            _ => None,
        });
        LiveMember {
            member: entries[0].member.to_string(),
            tags: self.names.tags(entries.iter().map(|entry| &entry.tag)),
            remove_marks: self.names.tags(removes.map(|entry| &entry.tag)),
            values: values.collect::<BTreeSet<_>>().into_iter().collect(),
        }
    }

    fn queued(&self, envelope: Envelope) -> QueuedMessage {
        const MAX_TAGS: usize = 8;
        let (from, write) = &self.network.sent[envelope.message];
        let did = self.replicas.did(envelope.message);
        let mut retired = self.names.tags(did.retired.iter().take(MAX_TAGS)).join(" ");
        if did.retired.len() > MAX_TAGS {
            retired += &format!(" and {} more", did.retired.len() - MAX_TAGS);
        }
        let made = did.made.first().map(|entry| self.names.tag(entry.tag));
        let mut effect = match (made, retired.is_empty()) {
            (Some(made), true) => format!("makes {made}"),
            (Some(made), false) => format!("makes {made}, retires {retired}"),
            (None, false) => format!("retires {retired}"),
            (None, true) => format!("changes nothing at {}", self.names[*from]),
        };
        if let Some(more) = self.replicas.also_carried(envelope.message) {
            effect += &format!("; it also carries {more}");
        }
        QueuedMessage {
            message: envelope.label(),
            is_copy: envelope.copy > 0,
            from: self.names[*from].clone(),
            to: self.names[envelope.to].clone(),
            summary: format!("{write}: {effect}"),
            blocked: self.network.is_partitioned(*from, envelope.to),
        }
    }

    fn verdicts(&self) -> Vec<Verdict> {
        let verdict = |invariant: Invariant, no: Option<(usize, String)>| {
            let (step, cause) = no.unzip();
            Verdict {
                number: invariant.number(),
                name: invariant.name(),
                holds: cause.is_none(),
                step,
                cause,
            }
        };
        let safety = Invariant::SAFETY.map(|invariant| {
            let violation = self.replicas.violations().get(&invariant);
            verdict(invariant, violation.map(|v| (v.step, v.cause.clone())))
        });
        let divergence = self.divergence().map(|cause| (self.taken.len(), cause));
        let converged = verdict(Invariant::Converged, divergence);
        safety.into_iter().chain([converged]).collect()
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "step {}: {}", self.step, self.text)?;
        for replica in &self.replicas {
            writeln!(f, "  {replica}")?;
        }
        let queued = |queued: &QueuedMessage| format!("{} to {}", queued.message, queued.to);
        writeln!(f, "  queue: {}", list(self.queue.iter().map(queued), ", "))?;
        if !self.partitions.is_empty() {
            let links = self.partitions.iter().map(|link| link.join(" from "));
            writeln!(f, "  partitioned: {}", list(links, ", "))?;
        }
        let answer = |v: &Verdict| format!("{} {}", v.number, if v.holds { "yes" } else { "no" });
        let answers = list(self.invariants.iter().map(answer), ", ");
        writeln!(f, "  invariants: {answers}")?;
        for verdict in &self.invariants {
            if let (Some(step), Some(cause)) = (verdict.step, &verdict.cause) {
                writeln!(f, "    {}: no, at step {step}: {cause}", verdict.name)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for ReplicaFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let registers = self.live.iter().filter(|live| !live.values.is_empty());
        let values: Vec<_> = registers
            .map(|live| Quoted(&format!("{}={}", live.member, live.values.join(","))).to_string())
            .collect();
        if values.is_empty() {
            let members = self.members.iter().map(|member| Quoted(member));
            write!(f, "{}  members: {}", self.name, list(members, " "))?;
        } else {
            write!(f, "{}  values: {}", self.name, values.join(" "))?;
        }
        write!(
            f,
            " | live: {} | removed: {} | maxima: {} | stored: {}",
            list(&self.live, " "),
            list(&self.removed, " "),
            list(&self.maxima, " "),
            self.stored
        )
    }
}

impl fmt::Display for LiveMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tags = self.tags.iter().map(|tag| {
            let is_remove = self.remove_marks.contains(tag);
            format!("{tag}{}", if is_remove { "(remove)" } else { "" })
        });
        write!(f, "{}={}", Quoted(&self.member), list(tags, ","))
    }
}

fn list(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        return "-".into();
    }
    items.join(separator)
}
