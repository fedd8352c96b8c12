//! `dotset lab run`.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use crate::lab::{Failure, Frame, Lab, Run, Script, ScriptError, Setup};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::json;

use super::choice::Choice;
use crate::cli::output::{VerdictOutput, note};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The scripts; - is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    choice: Choice,

    /// Print one line of JSON for each script, with its frames and failures
    #[arg(long)]
    json: bool,

    /// Print only the last frame of each script
    #[arg(long, conflicts_with = "quiet")]
    last: bool,

    /// Print only failures
    #[arg(long, short)]
    quiet: bool,
}

/// Why a script came to no verdict.
enum Stop {
    /// The script's fault, on a line if one is to blame. The other scripts still run.
    Script(Option<usize>, String),
    Output(io::Error),
}

impl From<ScriptError> for Stop {
    fn from(error: ScriptError) -> Self {
        Self::Script(Some(error.line), error.cause)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

/// Stdout, with a note once the frames have become more than anyone is likely to want.
struct Stdout {
    bytes: usize,
}

impl Write for Stdout {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        const LARGE: usize = 10_000_000;
        if (self.bytes..self.bytes + data.len()).contains(&LARGE) {
            note(
                "note: the output has passed 10 MB, since each frame shows every replica and the whole queue; --last prints one frame, and --quiet none",
            );
        }
        self.bytes += data.len();
        VerdictOutput.write_all(data).map(|()| data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::new(Stdout { bytes: 0 });
    let mut worst = 0;
    for path in &args.files {
        let file = path.to_string_lossy().replace(char::is_control, "\u{fffd}");
        let outcome = run_file(args, path, &file, &mut out);
        out.flush()?;
        worst = worst.max(match outcome {
            Ok(passed) => u8::from(!passed),
            Err(Stop::Output(error)) => return Err(error.into()),
            Err(Stop::Script(line, cause)) => {
                let line = line.map(|line| format!(":{line}")).unwrap_or_default();
                writeln!(io::stderr(), "error: {file}{line}: {cause}")?;
                2
            }
        });
    }
    Ok(worst.into())
}

/// Says whether the script passed.
fn run_file(args: &Args, path: &Path, file: &str, out: &mut impl Write) -> Result<bool, Stop> {
    let script: Script = read(path)?.parse()?;
    let setup = args.choice.overriding(script.setup());
    let lab = Lab::builtin(setup)
        .map_err(|error| Stop::Script(Some(script.setup_line), error.to_string()))?;
    let report = Report {
        file,
        script: &script,
        setup,
        lab,
        quiet: args.quiet,
        last: args.last,
    };
    let failures = if args.json {
        report.json(out)?
    } else {
        report.text(out)?
    };
    Ok(failures.is_empty())
}

fn read(path: &Path) -> Result<String, Stop> {
    let max = Script::MAX_BYTES;
    let mut bytes = Vec::new();
    let source = match path.to_str() {
        Some("-") => Ok(Box::new(io::stdin()) as Box<dyn Read>),
        _ => File::open(path).map(|file| Box::new(file) as _),
    };
    source
        .and_then(|source| {
            let mut decoder = DecodeReaderBytesBuilder::new();
            let text = decoder.utf8_passthru(true).build(source);
            text.take(max as u64 + 1).read_to_end(&mut bytes)
        })
        .map_err(|error| Stop::Script(None, format!("cannot read it: {error}")))?;
    if bytes.len() > max {
        let cause = format!("a script has at most {max} bytes: split it up");
        return Err(Stop::Script(None, cause));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        Stop::Script(
            Some(line),
            "this is not UTF-8: save the script as UTF-8".into(),
        )
    })
}

/// Prints each frame as it comes: all the frames of a long script would not fit in memory.
struct Report<'a> {
    file: &'a str,
    script: &'a Script,
    setup: Setup,
    lab: Lab,
    quiet: bool,
    last: bool,
}

impl Report<'_> {
    /// Runs to the end, and hands over the frames that were asked for.
    fn each_frame(
        &self,
        run: &mut Run<'_>,
        mut print: impl FnMut(Frame) -> io::Result<()>,
    ) -> Result<(), Stop> {
        while run.advance()? {
            if !(self.quiet || self.last) {
                print(run.frame())?;
            }
        }
        if self.last {
            print(run.frame())?;
        }
        Ok(())
    }

    fn text(&self, out: &mut impl Write) -> Result<Vec<Failure>, Stop> {
        let Self { file, setup, .. } = self;
        let mut run = self.lab.start(self.script);
        if !self.quiet {
            writeln!(out, "{file}: {setup}\n")?;
        }
        self.each_frame(&mut run, |frame| writeln!(out, "{frame}"))?;
        let failures = run.failures();
        for Failure { line, cause, .. } in &failures {
            writeln!(out, "{file}:{line}: {cause}")?;
        }
        if !self.quiet {
            let verdict = if failures.is_empty() { "ok" } else { "FAILED" };
            writeln!(out, "{file}: {verdict}")?;
        }
        Ok(failures)
    }

    fn json(&self, out: &mut impl Write) -> Result<Vec<Failure>, Stop> {
        // A dry run first, so that a script that cannot run leaves no half-written line.
        let failures = self.lab.run(self.script)?;
        let passed = failures.is_empty();
        if self.quiet && passed {
            return Ok(failures);
        }
        write!(
            out,
            r#"{{"file":{},"setup":{},"passed":{passed},"failures":{},"frames":["#,
            json!(self.file),
            json!(self.setup),
            json!(failures),
        )?;
        let mut run = self.lab.start(self.script);
        let mut separator = "";
        if !self.quiet {
            self.each_frame(&mut run, |frame| {
                write!(out, "{}", std::mem::replace(&mut separator, ","))?;
                Ok(serde_json::to_writer(&mut *out, &frame)?)
            })?;
        }
        writeln!(out, "]}}")?;
        Ok(failures)
    }
}
