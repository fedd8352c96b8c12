//! Reading the text of a script.

use std::{mem, str::FromStr};

use super::{
    Kind, Script, ScriptError, SetupError, Word, Write,
    expect::Expect,
    names::Names,
    script::{Envelope, Item, Line, Step, append_comment, excerpt},
};

/// Each kind of line, for when one is not understood.
const FORMS: &[&str] = &[
    "replicas A B",
    "kernel NAME",
    "policy NAME",
    "flaw NAME",
    "add MEMBER at A",
    "remove MEMBER at A",
    "put KEY VALUE at A",
    "duplicate m1 to B",
    "deliver m1 [copy1] to B",
    "drop m1 [copy1] to B",
    "partition A B",
    "heal A B",
    "merge A into B",
    "save A",
    "restore A",
    "expect WHAT: ...",
];

const REPLICAS_FIRST: &str = "a script starts by naming its replicas, as in `replicas A B`";

impl FromStr for Script {
    type Err = ScriptError;

    fn from_str(text: &str) -> Result<Self, ScriptError> {
        let mut parser = Parser::default();
        let mut bytes = 0;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        for (line, text) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            bytes += text.len() + 1;
            within("bytes", bytes - 1, Self::MAX_BYTES)
                .and_then(|()| parser.read(line, text))
                .map_err(|cause| ScriptError::malformed(line, cause))?;
        }
        parser
            .script
            .ok_or_else(|| ScriptError::malformed(1, REPLICAS_FIRST.into()))
    }
}

#[derive(Default)]
struct Parser {
    script: Option<Script>,
    /// The whole-line comments since the last line that said something.
    comment: String,
    steps: usize,
    expects: usize,
}

impl Parser {
    fn read(&mut self, number: usize, text: &str) -> Result<(), String> {
        if let Some(comment) = text.trim_start().strip_prefix('#') {
            append_comment(&mut self.comment, comment.trim());
        }
        let words = words(text)?;
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        if words.is_empty() {
            return Ok(());
        }
        let comment = mem::take(&mut self.comment);
        let Some(script) = &mut self.script else {
            self.script = Some(first_line(number, &words, comment)?);
            return Ok(());
        };
        let item = match words[..] {
            ["replicas", ..] => return Err("the replicas are already named".into()),
            [key @ ("kernel" | "policy" | "flaw"), name] => {
                script.setup_line = number;
                return choose(script, key, name);
            }
            ["expect", ref rest @ ..] => {
                self.expects += 1;
                within("`expect` lines", self.expects, Script::MAX_EXPECTS)?;
                Item::Expect(Expect::parse(rest, &script.names)?)
            }
            _ => {
                self.steps += 1;
                within("steps", self.steps, Script::MAX_STEPS)?;
                Item::Step(step(&words, &script.names)?)
            }
        };
        script.lines.push(Line {
            number,
            comment,
            item,
        });
        Ok(())
    }
}

fn within(what: &str, count: usize, max: usize) -> Result<(), String> {
    if count > max {
        return Err(format!("a script has at most {max} {what}: split it up"));
    }
    Ok(())
}

fn first_line(number: usize, words: &[&str], intro: String) -> Result<Script, String> {
    let ["replicas", names @ ..] = words else {
        return Err(format!(
            "{REPLICAS_FIRST}, not {}",
            excerpt(&words.join(" "))
        ));
    };
    Ok(Script {
        names: Names::new(names)?,
        kernel: None,
        policy: None,
        flaw: None,
        setup_line: number,
        intro,
        lines: Vec::new(),
    })
}

fn choose(script: &mut Script, key: &str, name: &str) -> Result<(), String> {
    fn set<T: FromStr<Err = SetupError>>(slot: &mut Option<T>, name: &str) -> Result<bool, String> {
        let choice = name
            .parse()
            .map_err(|error: SetupError| error.to_string())?;
        Ok(slot.replace(choice).is_some())
    }
    if !script.lines.is_empty() {
        return Err(format!("the {key} must be chosen before the first step"));
    }
    let was_set = match (key, name) {
        ("kernel", _) => set(&mut script.kernel, name)?,
        ("policy", _) => set(&mut script.policy, name)?,
        (_, "none") => script.flaw.is_some(),
        _ => set(&mut script.flaw, name)?,
    };
    if was_set {
        return Err(format!("the {key} is already chosen"));
    }
    Ok(())
}

fn step(words: &[&str], names: &Names) -> Result<Step, String> {
    let write = |member, kind, at| {
        let member = word(member)?;
        let (at, write) = (names.find(at)?, Write { member, kind });
        Ok(Step::Write { at, write })
    };
    let pair = |a: &str, b: &str| match (names.find(a)?, names.find(b)?) {
        (a, b) if a != b => Ok((a, b)),
        _ => Err(format!("this takes two different replicas, not {a} twice")),
    };
    let envelope = |message, copy: Option<&str>, to| {
        Ok(Envelope {
            message: numbered("m", message)? - 1,
            copy: copy.map_or(Ok(0), |copy| numbered("copy", copy))?,
            to: names.find(to)?,
        })
    };
    match *words {
        ["add", member, "at", at] => write(member, Kind::Add, at),
        ["remove", member, "at", at] => write(member, Kind::Remove, at),
        ["put", key, value, "at", at] => write(key, Kind::Put(word(value)?), at),
        ["duplicate", m, "to", to] => envelope(m, None, to).map(Step::Duplicate),
        ["deliver", m, "to", to] => envelope(m, None, to).map(Step::Deliver),
        ["deliver", m, copy, "to", to] => envelope(m, Some(copy), to).map(Step::Deliver),
        ["drop", m, "to", to] => envelope(m, None, to).map(Step::Drop),
        ["drop", m, copy, "to", to] => envelope(m, Some(copy), to).map(Step::Drop),
        ["partition", a, b] => pair(a, b).map(|(a, b)| Step::Partition(a, b)),
        ["heal", a, b] => pair(a, b).map(|(a, b)| Step::Heal(a, b)),
        ["merge", a, "into", b] => pair(a, b).map(|(from, into)| Step::Merge { from, into }),
        ["save", at] => names.find(at).map(Step::Save),
        ["restore", at] => names.find(at).map(Step::Restore),
        _ => Err(usage(words.first().copied().unwrap_or_default())),
    }
}

fn usage(verb: &str) -> String {
    let verbs = || FORMS.iter().filter_map(|form| form.split(' ').next());
    match verbs().position(|known| known == verb) {
        Some(form) => format!("write this line as `{}`", FORMS[form]),
        None => format!(
            "{} is no step: a line starts with one of {}",
            excerpt(verb),
            verbs().collect::<Vec<_>>().join(", ")
        ),
    }
}

/// The number in `m3` or `copy1`, which is at least 1.
fn numbered(prefix: &str, text: &str) -> Result<usize, String> {
    text.strip_prefix(prefix)
        .and_then(|number| number.parse().ok())
        .filter(|&number| number > 0)
        .ok_or_else(|| {
            format!(
                "expected {prefix}1, {prefix}2 or the like, not {}",
                excerpt(text)
            )
        })
}

fn word(text: &str) -> Result<Word, String> {
    let max = Script::MAX_WORD_LEN;
    if text.len() > max {
        let (start, len) = (excerpt(text), text.len());
        return Err(format!(
            "a word has at most {max} bytes, and {start} has {len}"
        ));
    }
    Ok(text.into())
}

/// The words of a line, up to its comment. None is empty or holds a control character.
fn words(line: &str) -> Result<Vec<String>, String> {
    let mut words = Vec::new();
    let mut chars = line.chars().peekable();
    loop {
        while chars.next_if(|c| c.is_whitespace()).is_some() {}
        let mut word = match chars.peek() {
            None | Some('#') => return Ok(words),
            Some('"') => quoted(chars.by_ref().skip(1))?,
            Some(_) => String::new(),
        };
        while let Some(c) = chars.next_if(|&c| !c.is_whitespace() && c != '#') {
            word.push(c);
        }
        if word.is_empty() {
            return Err("a word cannot be empty".into());
        }
        if word.contains(char::is_control) {
            return Err(format!(
                "{} holds a control character: save the script as plain UTF-8 text",
                excerpt(&word)
            ));
        }
        words.push(word);
    }
}

/// The text up to the closing quote. A backslash takes the next character as it is.
fn quoted(mut chars: impl Iterator<Item = char>) -> Result<String, String> {
    let mut text = String::new();
    loop {
        match chars.next().ok_or("a quote is never closed")? {
            '"' => return Ok(text),
            '\\' => text.extend(chars.next()),
            c => text.push(c),
        }
    }
}
