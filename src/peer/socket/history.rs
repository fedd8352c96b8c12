//! The requests that read the history, and take changes back.

use futures_util::FutureExt;
use serde_json::{Value, json};

use super::{
    JsonMember,
    failure::Failure,
    parse_set,
    request::{Log, Undo},
    session::{Outcome, Session},
};
use crate::{
    crdt::{Member, Timestamp},
    peer::{Error, Filter, Gap, LogItem, Logged, LoggedChange},
};

impl Session<'_> {
    pub fn log(&mut self, request: Log) -> Outcome {
        let filter = self.filter(request.since_ms, request.set, request.by, request.via)?;
        let mut log = match request.follow {
            true => self.block_on(self.peer.follow_log(filter))?,
            false => self.block_on(self.peer.log(filter))?,
        };
        let mut count = 0;
        loop {
            let item = match log.next().now_or_never() {
                Some(item) => item,
                None => {
                    self.lines.flush()?;
                    self.while_connected(log.next())?
                }
            };
            match item {
                Some(LogItem::Change(logged)) => {
                    self.lines.queue("change", change(logged))?;
                    count += 1;
                }
                Some(LogItem::Gap(missing)) => self.lines.queue("gap", gap(&missing))?,
                None => break,
            }
        }
        // A log also ends when its peer stops, and is then not whole.
        self.peer.running()?;
        Ok(json!({ "count": count }))
    }

    pub fn undo(&mut self, request: Undo) -> Outcome {
        let filter = self.filter(request.since_ms, request.set, request.by, request.via)?;
        let undone = if request.dry_run {
            self.block_on(self.peer.plan_undo(filter))?
        } else {
            self.warn_if_revoked()?;
            self.block_on(self.peer.undo(filter))?
        };
        Ok(json!({
            "retired": undone.retired,
            "restored": undone.restored,
            "left": undone.left,
            "unattributed": undone.unattributed,
            "gaps": undone.gaps.iter().map(gap).collect::<Vec<_>>(),
        }))
    }

    fn filter(
        &mut self,
        since: Timestamp,
        set: Option<String>,
        by: Option<String>,
        via: Option<String>,
    ) -> Result<Filter, Failure> {
        let mut filter = Filter::since(since);
        if let Some(spelling) = set {
            // An emptied set is just what the history is asked about, so a bare name is not refused.
            let set = parse_set(&spelling)?;
            self.peer.check_readable(&set)?;
            for twin in self
                .twins_of(&set)
                .iter()
                .filter(|_| !spelling.contains(':'))
            {
                self.warn(
                    "other_policy",
                    format_args!("{twin} is another set, and is left out"),
                )?;
            }
            filter = filter.set(set);
        }
        if let Some(device) = by {
            filter = filter.by(device.parse().map_err(Error::InvalidName)?);
        }
        if let Some(neighbour) = via {
            filter = filter.via(neighbour.parse().map_err(Error::InvalidName)?);
        }
        Ok(filter)
    }
}

fn change(logged: Logged) -> Value {
    let mut fields = json!({
        "at_ms": logged.at,
        "set": logged.set.to_string(),
        "member": JsonMember(logged.member),
        "change": match logged.change {
            LoggedChange::Added => "added",
            LoggedChange::Removed => "removed",
            LoggedChange::Expired => "expired",
            LoggedChange::Put => "put",
        },
        "expires_ms": logged.expires,
        "by": logged.by,
        "via": logged.via,
        "note": logged.note,
    });
    if let Some(value) = logged.value {
        fields["value"] = json!(JsonMember(Member::new(value)));
    }
    fields
}

fn gap(gap: &Gap) -> Value {
    json!({ "from_ms": gap.from, "until_ms": gap.until })
}
