//! A schedule as a text file. `docs/testing/chaos.md` describes it.

mod spell;

use std::{
    collections::BTreeSet, fmt::Display, num::NonZeroU64, ops::RangeInclusive, str::FromStr,
    time::Duration,
};

use self::spell::spell;
use super::{
    Plan, Schedule,
    kinds::Tested,
    operation::Operation,
    plan::{check_faults, check_group},
    protocol::Monotonic,
    schedule::Setup,
    step::{Act, Batch, Healed, Op, PeerId, Skew, Step, Timed},
};
use crate::{
    crdt::{MapId, Member, Right, SetId},
    device::Grant,
    faults::FaultSpec,
    sync::Settings,
};

const MAGIC: &str = "dotset-chaos";
const VERSION: &str = "1";

const MAX_STEPS: usize = 50_000;
/// The most members that all the writes of a schedule may name.
const MAX_MEMBERS: usize = 200_000;
const MAX_MEMBER_LEN: usize = 256;
const RUN_TIMES: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(900);
const SPANS: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(1000 * 365 * 86_400);
/// With slower wires and disks, even correct peers would take too long to converge.
const LATENCIES: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(100);
const BANDWIDTHS: RangeInclusive<u64> = 4000..=1_000_000_000;
const MAX_DEPARTED: usize = 1000;
const DISK_TIMES: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(5);
const NOTICE_TIMES: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(15);

/// The text is no schedule that this release can run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct InvalidSchedule {
    line: usize,
    cause: String,
}

type Parsed<T> = Result<T, String>;

/// Reads what follows `do`.
pub(super) type ReadOperation = fn(&str) -> Parsed<Operation>;

/// The settings of a schedule for a user's code. The others are those of dotset's own sync.
const PROTOCOL_SETTINGS: &[&str] = &[
    "tests",
    "seed",
    "peers",
    "topology",
    "latency",
    "disk",
    "monotonic",
];
const APP_SETTINGS: &[&str] = &[
    "tests", "seed", "peers", "guest", "topology", "latency", "disk", "notice",
];

impl FromStr for Schedule {
    type Err = InvalidSchedule;

    fn from_str(text: &str) -> Result<Self, InvalidSchedule> {
        Self::read(text, Tested::Sync, |_| {
            Err(
                "`do` is for a protocol or an app of your own: use `Trial::replay` in its test"
                    .into(),
            )
        })
    }
}

impl Schedule {
    /// Reads a schedule that is for `tested`.
    pub(super) fn read(
        text: &str,
        tested: Tested,
        read_operation: ReadOperation,
    ) -> Result<Self, InvalidSchedule> {
        let mut lines = (1..)
            .zip(text.trim_start_matches('\u{feff}').lines())
            .map(|(number, line)| (number, words(line)))
            .filter(|(_, words)| !words.is_empty())
            .peekable();
        let fail_at = |line| move |cause| InvalidSchedule { line, cause };

        let (mut last, header) = lines.next().unwrap_or((1, Vec::new()));
        check_header(&header).map_err(fail_at(last))?;

        let mut setup = Setup {
            tested,
            ..Setup::plain(0, 0)
        };
        let mut given = BTreeSet::new();
        let is_setting =
            |words: &[&str]| words[0].starts_with(char::is_alphabetic) && words[0] != "healed";
        while let Some((line, words)) = lines.next_if(|(_, words)| is_setting(words)) {
            set(&mut setup, &words).map_err(fail_at(line))?;
            if !given.insert(words[0]) && !matches!(words[0], "guest" | "monotonic") {
                return Err(fail_at(line)(format!("{} is given twice", words[0])));
            }
            last = line;
        }
        if !given.contains("peers") {
            return Err(fail_at(last)("a line such as `peers 3` must follow".into()));
        }
        check_group(setup.peers, setup.topology)
            .map_err(|error| fail_at(last)(error.to_string()))?;
        let first_guest = setup.peers;
        setup.peers += setup.grants.len();

        let mut reader = Reader {
            tested,
            read_operation,
            first_guest,
            peers: setup.peers,
            steps: Vec::new(),
            healed: Vec::new(),
            members: 0,
        };
        lines.try_for_each(|(line, words)| reader.read(&words).map_err(fail_at(line)))?;
        let Reader { steps, healed, .. } = reader;
        Ok(Self {
            setup,
            steps,
            healed,
        })
    }
}

/// The words before any comment. All that follows a step's `do` is one word.
fn words(line: &str) -> Vec<&str> {
    let words = line.split_whitespace();
    let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
    match (&words[..], line.split_once("do")) {
        (&[at, peer, "do", ..], Some((_, rest))) => vec![at, peer, "do", rest.trim()],
        _ => words,
    }
}

fn check_header(words: &[&str]) -> Parsed<()> {
    match words {
        [MAGIC, VERSION] => Ok(()),
        [MAGIC, version] => Err(format!(
            "this schedule has version {}, and this release reads version {VERSION}: upgrade dotset",
            quote(version)
        )),
        _ => Err(format!(
            "this is no schedule: one begins with `{MAGIC} {VERSION}`"
        )),
    }
}

fn check_tested(name: &str, reader: Tested) -> Parsed<()> {
    let mut all = [Tested::Sync, Tested::Protocol, Tested::App].into_iter();
    match all.find(|tested| tested.to_string() == name) {
        Some(tested) if tested == reader => Ok(()),
        Some(Tested::Sync) => {
            Err("this schedule tests dotset's own sync: use `dotset chaos --replay`".into())
        }
        Some(tested) => Err(format!(
            "this schedule tests your own {tested}: use `Trial::replay` in that {tested}'s test"
        )),
        None => Err(format!(
            "{} cannot be tested: use sync, protocol or app",
            quote(name)
        )),
    }
}

fn set(setup: &mut Setup, words: &[&str]) -> Parsed<()> {
    let shipped = Settings::default();
    let own = match setup.tested {
        Tested::Sync => None,
        Tested::Protocol => Some(("a protocol's", PROTOCOL_SETTINGS)),
        Tested::App => Some(("an app's", APP_SETTINGS)),
    };
    match *words {
        ["tests", name] => check_tested(name, setup.tested)?,
        [name, ..]
            if let Some((whose, known)) = own
                && !known.contains(&name) =>
        {
            return Err(format!(
                "{} is no setting of {whose} schedule: use {}",
                quote(name),
                known.join(", ")
            ));
        }
        ["seed", seed] => setup.seed = number(seed, 0..=u64::MAX)?,
        ["peers", peers] => setup.peers = number(peers, 2..=Plan::MAX_PEERS)?,
        ["guest", _] if setup.grants.len() == Plan::MAX_GUESTS => {
            return Err(format!("a group has at most {} guests", Plan::MAX_GUESTS));
        }
        ["guest", word] => setup.grants.push(grant(word)?),
        ["topology", name] => setup.topology = parse(name)?,
        ["latency", word] => setup.latency = time(word, LATENCIES)?,
        ["bandwidth", rate] => setup.bandwidth = NonZeroU64::new(number(rate, BANDWIDTHS)?),
        ["departed", count] => setup.departed = number(count, 0..=MAX_DEPARTED)?,
        ["disk", word] => setup.disk = time(word, DISK_TIMES)?,
        ["notice", word] => setup.notice = time(word, NOTICE_TIMES)?,
        ["frame-bytes", size] => setup.frame_bytes = number(size, Settings::FRAME_BYTES)?,
        ["exact-bytes", size] => setup.exact_bytes = number(size, 16..=shipped.exact_bytes)?,
        ["queue-bytes", size] => setup.queue_bytes = number(size, 0..=shipped.push_queue_bytes)?,
        ["tree-above", count] => setup.tree_above = number(count, 1..=Plan::MAX_PEERS)?,
        ["grace", word] => setup.grace = time(word, RUN_TIMES)?,
        ["flaw", name] => setup.flaw = Some(parse(name)?),
        ["monotonic", ref clock @ ..] if setup.tested == Tested::Protocol => {
            set_monotonic(setup, clock)?
        }
        _ => {
            return Err(format!(
                "{} is neither a setting with one value (seed, peers, guest, topology, latency, bandwidth, \
                 departed, disk, notice, frame-bytes, exact-bytes, queue-bytes, tree-above, grace, flaw) \
                 nor a step after its time",
                quote(&words.join(" "))
            ));
        }
    }
    Ok(())
}

fn set_monotonic(setup: &mut Setup, words: &[&str]) -> Parsed<()> {
    let &[name, offset, drift] = words else {
        return Err(
            "a clock has a peer, an offset and a drift, as in `monotonic B 90s -200ppm`".into(),
        );
    };
    if setup.peers == 0 {
        return Err("a clock comes after `peers`".into());
    }
    let most = Monotonic::MAX_DRIFT_PPM;
    let ppm = drift
        .strip_suffix("ppm")
        .ok_or("a drift is written as in -200ppm")?;
    let clock = Monotonic {
        offset: time(offset, SPANS)?,
        drift_ppm: number(ppm, -most..=most)?,
    };
    match setup
        .monotonic
        .insert(peer_among(name, setup.peers)?, clock)
    {
        Some(_) => Err(format!("the clock of {name} is given twice")),
        None => Ok(()),
    }
}

struct Reader {
    tested: Tested,
    read_operation: ReadOperation,
    first_guest: usize,
    peers: usize,
    steps: Vec<Timed>,
    healed: Vec<Healed>,
    members: usize,
}

impl Reader {
    fn read(&mut self, words: &[&str]) -> Parsed<()> {
        if self.steps.len() + self.healed.len() == MAX_STEPS {
            return Err(format!("a schedule has at most {MAX_STEPS} steps"));
        }
        match *words {
            ["healed", ref step @ ..] => return self.read_healed(step),
            ["monotonic", ..] => return Err("a clock is a setting: put it before the steps".into()),
            [_, "healed", ..] => return Err("a `healed` line has no time".into()),
            _ if !self.healed.is_empty() => return Err("the `healed` lines come last".into()),
            _ => {}
        }
        let at = time(words[0], RUN_TIMES)?;
        if self.steps.last().is_some_and(|last| last.at > at) {
            return Err("this step is earlier than the one before it: put them in order".into());
        }
        let step = match words[1..] {
            ["faults", spec] => Step::Faults(self.faults(spec)?),
            ["partition", ref side @ ..] if (1..=self.peers).contains(&side.len()) => {
                Step::Partition(
                    side.iter()
                        .map(|name| self.peer(name))
                        .collect::<Parsed<_>>()?,
                )
            }
            ["heal"] => Step::Heal,
            [] | ["faults" | "partition" | "heal", ..] => {
                return Err("use `faults SPEC`, `partition PEER...`, `heal` or `PEER ACT`".into());
            }
            [peer, ref act @ ..] => Step::At(self.peer(peer)?, self.act(act)?),
        };
        if let Step::At(
            _,
            Act::Write(_)
            | Act::Wait
            | Act::LoseRoster
            | Act::Regrant(_)
            | Act::Grant(_)
            | Act::Lie(_)
            | Act::LieTwice(_),
        ) = step
            && self.tested != Tested::Sync
        {
            return Err(format!(
                "that is no step for your own {}: an operation is `do JSON`",
                self.tested
            ));
        }
        if let Step::At(peer, Act::Regrant(_) | Act::Grant(_) | Act::Lie(_) | Act::LieTwice(_)) =
            step
            && peer.0 < self.first_guest
        {
            return Err(format!("{peer} is a member, and only a guest can do that"));
        }
        self.steps.push(Timed { at, step });
        Ok(())
    }

    fn read_healed(&mut self, words: &[&str]) -> Parsed<()> {
        let (&[peer, "do", json], Tested::Protocol) = (words, self.tested) else {
            return Err("`healed` is for a protocol's operation, as in `healed A do JSON`".into());
        };
        self.healed.push(Healed {
            peer: self.peer(peer)?,
            operation: (self.read_operation)(json)?,
        });
        Ok(())
    }

    fn act(&mut self, words: &[&str]) -> Parsed<Act> {
        Ok(match *words {
            ["add", set, ref members @ ..] => self.write(Op::Add, parse(set)?, members, None)?,
            ["add-for", life, set, ref members @ ..] => {
                self.write(Op::AddFor(time(life, SPANS)?), parse(set)?, members, None)?
            }
            ["put", name, ref keys @ .., value] => {
                self.write(Op::Add, map(name)?, keys, Some(value))?
            }
            ["put-for", life, name, ref keys @ .., value] => self.write(
                Op::AddFor(time(life, SPANS)?),
                map(name)?,
                keys,
                Some(value),
            )?,
            ["remove", set, ref members @ ..] => {
                self.write(Op::Remove, set_or_map(set)?, members, None)?
            }
            ["remove-mine", set, ref members @ ..] => {
                self.write(Op::RemoveMine, set_or_map(set)?, members, None)?
            }
            ["note", note, ref write @ ..] if write.first() != Some(&"note") => {
                let Act::Write(batch) = self.act(write)? else {
                    return Err("a note goes before a write, as in `note why add s x`".into());
                };
                check_word(note)?;
                Act::Write(Batch {
                    note: Some(note.into()),
                    ..batch
                })
            }
            ["do", json] => Act::Do((self.read_operation)(json)?),
            ["wait"] => Act::Wait,
            ["faults", spec] => Act::Faults(self.faults(spec)?),
            ["mute", other] => Act::Mute(self.peer(other)?),
            ["crash"] => Act::Crash,
            ["start"] => Act::Start,
            ["kill"] => Act::Kill,
            ["backup"] => Act::Backup,
            ["restore"] => Act::Restore,
            ["clone", other] => Act::Clone(self.peer(other)?),
            ["wipe"] => Act::Wipe,
            ["lose-roster"] => Act::LoseRoster,
            ["fail-commit"] => Act::FailCommit,
            ["regrant", word] => Act::Regrant(grant(word)?),
            ["grant", word] => Act::Grant(grant(word)?),
            ["lie", seed] => Act::Lie(number(seed, 0..=u64::MAX)?),
            ["lie-twice", seed] => Act::LieTwice(number(seed, 0..=u64::MAX)?),
            ["clock", skew] => Act::Clock(match skew.split_at_checked(1) {
                Some(("+", by)) => Skew::Ahead(time(by, SPANS)?),
                Some(("-", by)) => Skew::Behind(time(by, SPANS)?),
                _ => return Err("a clock's error has a sign, as in +365d or -10s".into()),
            }),
            _ => {
                let own = match self.tested {
                    Tested::Sync => {
                        "add SET MEMBER..., add-for TIME SET MEMBER..., put MAP KEY... VALUE, \
                         put-for TIME MAP KEY... VALUE, remove SET MEMBER..., remove-mine SET \
                         MEMBER..., note WORD WRITE, wait, lose-roster, grant GRANT, regrant GRANT, \
                         lie SEED"
                    }
                    Tested::Protocol | Tested::App => "do JSON",
                };
                return Err(format!(
                    "{} is nothing that a peer can do: use {own}, faults SPEC, mute PEER, crash, \
                     start, kill, backup, restore, clone PEER, wipe, fail-commit or clock +TIME",
                    quote(&words.join(" "))
                ));
            }
        })
    }

    fn write(&mut self, op: Op, set: SetId, members: &[&str], value: Option<&str>) -> Parsed<Act> {
        self.members += members.len();
        if self.members > MAX_MEMBERS {
            return Err(format!("a schedule writes at most {MAX_MEMBERS} members"));
        }
        if members.is_empty() || members.iter().collect::<BTreeSet<_>>().len() < members.len() {
            return Err(
                "a write names a set, then one or more members, all different; \
                 a put names a map, such keys, and a value"
                    .into(),
            );
        }
        (members.iter().chain(&value)).try_for_each(|word| check_word(word))?;
        Ok(Act::Write(Batch {
            value: value.map(Member::new),
            ..Batch::new(op, set, members.iter().map(Member::new).collect())
        }))
    }

    fn faults(&self, word: &str) -> Parsed<FaultSpec> {
        let spec = parse(word)?;
        check_faults(&spec, self.peers).map_err(|error| error.to_string())?;
        Ok(spec)
    }

    fn peer(&self, name: &str) -> Parsed<PeerId> {
        peer_among(name, self.peers)
    }
}

fn peer_among(name: &str, peers: usize) -> Parsed<PeerId> {
    let last = PeerId(peers - 1);
    PeerId::named(name, peers)
        .ok_or_else(|| format!("{} is no peer: they are A to {last}", quote(name)))
}

fn parse<T: FromStr<Err: Display>>(word: &str) -> Parsed<T> {
    word.parse().map_err(|error: T::Err| error.to_string())
}

fn check_word(word: &str) -> Parsed<()> {
    if word.len() > MAX_MEMBER_LEN || word.contains(char::is_control) {
        return Err(format!(
            "{} cannot be a member here: use up to {MAX_MEMBER_LEN} bytes, and no control characters",
            quote(word)
        ));
    }
    Ok(())
}

fn grant(word: &str) -> Parsed<Grant> {
    word.split(',').try_fold(Grant::default(), |grant, part| {
        let (right, name) = match part.split_once('=') {
            Some(("quota", count)) => return Ok(grant.with_quota(number(count, 0..=u64::MAX)?)),
            Some(("read", name)) => (Right::Read, name),
            Some(("add", name)) => (Right::Add, name),
            Some(("write", name)) => (Right::Write, name),
            _ => {
                return Err(format!(
                    "{} is no part of a grant: use read=NAME, add=NAME, write=NAME or quota=N",
                    quote(part)
                ));
            }
        };
        grant.with(right, name).map_err(|error| error.to_string())
    })
}

fn set_or_map(word: &str) -> Parsed<SetId> {
    match word.ends_with(":map") {
        true => map(word),
        false => parse(word),
    }
}

fn map(word: &str) -> Parsed<SetId> {
    Ok(parse::<MapId>(word)?.as_ref().clone())
}

fn number<T: FromStr + PartialOrd + Display>(word: &str, range: RangeInclusive<T>) -> Parsed<T> {
    let (least, most) = (range.start(), range.end());
    let number = word.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("{} is no whole number from {least} to {most}", quote(word)))
}

fn time(word: &str, range: RangeInclusive<Duration>) -> Parsed<Duration> {
    let fits =
        |time: &Duration| range.contains(time) && time.subsec_nanos().is_multiple_of(1_000_000);
    humantime::parse_duration(word)
        .ok()
        .filter(fits)
        .ok_or_else(|| {
            let (least, most) = (spell(*range.start()), spell(*range.end()));
            format!(
                "{} is no time from {least} to {most} in whole milliseconds",
                quote(word)
            )
        })
}

/// Short, and safe for a terminal.
fn quote(text: &str) -> String {
    format!("{:?}", text.chars().take(60).collect::<String>())
}
