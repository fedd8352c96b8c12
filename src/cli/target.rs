//! What a command that writes is given: a set, and members.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    directory::Directory,
    input,
    jobs::subscriptions_to,
    kind::{Lookup, SetKind},
    list_args::ListArgs,
    output::{count, note},
    progress::Progress,
    set_name::SetName,
};
use crate::{
    addresses::AddressRange,
    crdt::{Kind, Member},
    lists::ListOptions,
    socket::{
        Client, ClientError, JsonMember, Upload,
        request::{Call, Item},
    },
};

#[derive(clap::Args)]
pub struct MemberArgs {
    /// The members; put -- before one that starts with a dash
    #[arg(value_name = "MEMBER", required_unless_present = "from", conflicts_with_all = ["from", "markers", "format", "fields", "delimiter"])]
    pub members: Vec<OsString>,
    /// Read the members from a file, one a line; - is standard input
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    #[command(flatten)]
    pub list: ListArgs,
}

/// The set that a command writes to, with its kind.
pub struct Target<'a> {
    dir: &'a Directory,
    pub set: &'a SetName,
    list: &'a ListArgs,
    pub kind: SetKind,
    client: Option<Client>,
}

impl<'a> Target<'a> {
    pub fn open(dir: &'a Directory, set: &'a SetName, list: &'a ListArgs) -> Result<Self> {
        let mut client = dir.open()?;
        let kind = SetKind::settle(&mut client, set, list.kind).context("nothing was written")?;
        if let Some(job) = subscriptions_to(&mut client, &set.with_policy().to_string())?.first() {
            bail!(
                "nothing was written: {} keeps {set} equal to a list, and its next load would undo this; use another set, and --except to spare a member",
                job.device
            );
        }
        Ok(Self {
            dir,
            set,
            list,
            kind,
            client: Some(client),
        })
    }

    pub fn lookup(&mut self) -> Result<Lookup<'_>> {
        let client = self.client.take().map_or_else(|| self.dir.open(), Ok)?;
        Ok(Lookup {
            client: self.client.insert(client),
            set: self.set,
            kind: self.kind.kind,
        })
    }

    /// How to read `file`. The program that feeds a pipe may need the directory, so this lets go of it.
    pub fn prepare_to_read(&mut self, file: &Path) -> ListOptions {
        self.client.take_if(|_| !input::is_ready(file));
        ListOptions {
            kind: self.kind.kind,
            ..self.list.options()
        }
    }

    pub fn read(&mut self, file: &Path) -> Result<Upload<JsonMember>> {
        let (options, mut upload) = (self.prepare_to_read(file), Upload::new());
        input::members(file, &options, |member| upload.push(&JsonMember(member)))?;
        Ok(upload)
    }

    pub fn write<R: Call>(&mut self, request: R, items: Upload<impl Item>) -> Result<R::Answer> {
        let (client, progress) = (self.lookup()?.client, Progress::new("writing"));
        Ok(client.write(request, items, |done, total| {
            progress.set(done as u64, total as u64)
        })?)
    }

    /// Declares the kind, now that the write has been made, and lets go of the directory.
    pub fn finish(mut self) -> Result<()> {
        let (kind, set) = (self.kind, self.set);
        kind.declare(self.lookup()?.client, set)
    }
}

impl MemberArgs {
    /// The arguments, as `spell` gives them.
    pub fn spelled(&self, mut spell: impl FnMut(Member) -> Result<Member>) -> Result<Vec<Member>> {
        let (mut members, mut first_flaw) = (Vec::new(), None);
        for given in &self.members {
            match spell(Member::new(given.as_bytes())) {
                Ok(member) => members.push(member),
                Err(error) if error.is::<ClientError>() => return Err(error),
                Err(flaw) => _ = first_flaw.get_or_insert(flaw),
            }
        }
        match first_flaw {
            Some(flaw) if !self.list.skip_invalid || members.is_empty() => {
                return Err(flaw.context("nothing was written"));
            }
            Some(flaw) => note(format_args!(
                "note: skipped {} as invalid, first: {flaw}",
                count(self.members.len() - members.len(), "argument")
            )),
            None => {}
        }
        Ok(members)
    }

    pub fn read_to_remove(&self, target: &mut Target<'_>) -> Result<Vec<Member>> {
        if let Some(file) = &self.from {
            let mut members = Vec::new();
            input::members(file, &target.prepare_to_read(file), |member| {
                members.try_reserve(1).map(|()| members.push(member))
            })?;
            return Ok(members);
        }
        let mut lookup = target.lookup()?;
        if let Err(mistake) = self.check_not_a_file(lookup.kind)
            && !lookup.has_exactly(&Member::new(self.members[0].as_bytes()))?
        {
            return Err(mistake);
        }
        self.spelled(|member| lookup.spell(member))
    }

    /// Refuses a lone member that names a file, since `--from` was far more likely meant.
    pub fn check_not_a_file(&self, kind: Option<Kind>) -> Result<()> {
        let [member] = &self.members[..] else {
            return Ok(());
        };
        let is_meant = kind == Some(Kind::Text) || AddressRange::parse(member.as_bytes()).is_some();
        let otherwise = match kind {
            None => "use --as text",
            Some(_) => "pipe it to --from -",
        };
        ensure!(
            is_meant || member != "-" && !Path::new(member).is_file(),
            "nothing was written: {0} names a file; to read members from there, use --from {0}, and if the name itself is the member, {otherwise}",
            member.display()
        );
        Ok(())
    }

    pub fn report(&self, done: &str, number: usize) {
        if self.from.is_some() {
            note(format_args!(
                "{done} the {} listed",
                count(number, "member")
            ));
        }
    }
}
