//! Writing a schedule's file.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use super::{MAGIC, VERSION};
use crate::{
    chaos::{
        Schedule,
        kinds::Tested,
        protocol::Monotonic,
        step::{Act, Batch, Healed, Op, Skew, Step, Timed},
    },
    device::Grant,
};

impl Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let setup = &self.setup;
        writeln!(f, "{MAGIC} {VERSION}")?;
        if setup.tested != Tested::Sync {
            writeln!(f, "tests {}", setup.tested)?;
        }
        writeln!(f, "seed {}", setup.seed)?;
        writeln!(f, "peers {}", setup.members())?;
        for grant in &setup.grants {
            writeln!(f, "guest {}", spell_grant(grant))?;
        }
        writeln!(f, "topology {}", setup.topology)?;
        writeln!(f, "latency {}", spell(setup.latency))?;
        if let Some(bandwidth) = setup.bandwidth {
            writeln!(f, "bandwidth {bandwidth}")?;
        }
        if setup.departed > 0 {
            writeln!(f, "departed {}", setup.departed)?;
        }
        writeln!(f, "disk {}", spell(setup.disk))?;
        if setup.tested != Tested::Protocol {
            writeln!(f, "notice {}", spell(setup.notice))?;
        }
        if setup.tested == Tested::Sync {
            writeln!(f, "frame-bytes {}", setup.frame_bytes)?;
            writeln!(f, "exact-bytes {}", setup.exact_bytes)?;
            writeln!(f, "queue-bytes {}", setup.queue_bytes)?;
            writeln!(f, "tree-above {}", setup.tree_above)?;
            writeln!(f, "grace {}", spell(setup.grace))?;
        }
        if let Some(flaw) = setup.flaw {
            writeln!(f, "flaw {flaw}")?;
        }
        writeln!(f)?;
        // These stand with the steps, since a shrunk failure keeps only those that it needs.
        for (peer, clock) in &setup.monotonic {
            writeln!(f, "monotonic {peer} {clock}")?;
        }
        for Timed { at, step } in &self.steps {
            writeln!(f, "{}ms {step}", at.as_millis())?;
        }
        let mut healed = self.healed.iter();
        healed
            .try_for_each(|Healed { peer, operation }| writeln!(f, "healed {peer} do {operation}"))
    }
}

impl Display for Monotonic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:+}ppm", spell(self.offset), self.drift_ppm)
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Faults(spec) => write!(f, "faults {spec}"),
            Self::Partition(side) => {
                f.write_str("partition")?;
                side.iter().try_for_each(|peer| write!(f, " {peer}"))
            }
            Self::Heal => f.write_str("heal"),
            Self::At(peer, act) => write!(f, "{peer} {act}"),
        }
    }
}

impl Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(batch) => batch.fmt(f),
            Self::Do(operation) => write!(f, "do {operation}"),
            Self::Wait => f.write_str("wait"),
            Self::Faults(spec) => write!(f, "faults {spec}"),
            Self::Mute(other) => write!(f, "mute {other}"),
            Self::Crash => f.write_str("crash"),
            Self::Start => f.write_str("start"),
            Self::Kill => f.write_str("kill"),
            Self::Backup => f.write_str("backup"),
            Self::Restore => f.write_str("restore"),
            Self::Clone(other) => write!(f, "clone {other}"),
            Self::Wipe => f.write_str("wipe"),
            Self::LoseRoster => f.write_str("lose-roster"),
            Self::Grant(grant) => write!(f, "grant {}", spell_grant(grant)),
            Self::Regrant(grant) => write!(f, "regrant {}", spell_grant(grant)),
            Self::Lie(seed) => write!(f, "lie {seed}"),
            Self::LieTwice(seed) => write!(f, "lie-twice {seed}"),
            Self::FailCommit => f.write_str("fail-commit"),
            Self::Clock(Skew::Ahead(by)) => write!(f, "clock +{}", spell(*by)),
            Self::Clock(Skew::Behind(by)) => write!(f, "clock -{}", spell(*by)),
        }
    }
}

impl Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(note) = &self.note {
            write!(f, "note {note} ")?;
        }
        let (verb, set) = match self.value {
            Some(_) => ("put", self.set.name().into()),
            None => ("add", self.set.to_string()),
        };
        match self.op {
            Op::Add => write!(f, "{verb} {set}"),
            Op::AddFor(life) => write!(f, "{verb}-for {} {set}", spell(life)),
            Op::Remove => write!(f, "remove {set}"),
            Op::RemoveMine => write!(f, "remove-mine {set}"),
        }?;
        let mut words = self.members.iter().chain(&self.value);
        words.try_for_each(|word| write!(f, " {}", String::from_utf8_lossy(word)))
    }
}

/// In the largest unit that loses nothing.
pub fn spell(time: Duration) -> String {
    match time.as_millis() {
        0 => "0s".into(),
        millis if millis % 86_400_000 == 0 => format!("{}d", millis / 86_400_000),
        millis if millis % 1000 == 0 => format!("{}s", millis / 1000),
        millis => format!("{millis}ms"),
    }
}

/// Such as `add=s,read=k,quota=50`.
fn spell_grant(grant: &Grant) -> String {
    let rights = grant
        .patterns()
        .map(|(name, right)| format!("{right}={name},"));
    format!("{}quota={}", rights.collect::<String>(), grant.quota())
}
