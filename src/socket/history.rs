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
    device::DeviceName,
    history::{Filter, Gap, LogItem, Logged, LoggedChange},
    peer::Error,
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
            "neighbours": undone.neighbours,
            "from_first_sync": undone.from_first_sync,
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
            let set = parse_set(&spelling)?;
            self.peer.check_readable(&set)?;
            filter = match spelling.contains(':') {
                true => filter.set(set),
                false => filter.name(set.name()),
            };
        }
        if let Some(device) = by {
            filter = filter.by(self.device(&device)?);
        }
        if let Some(neighbour) = via {
            filter = filter.via(self.device(&neighbour)?);
        }
        Ok(filter)
    }

    /// A device that was forgotten may still be in the history, so an unknown name only warns.
    pub fn device(&mut self, name: &str) -> Result<DeviceName, Failure> {
        let name: DeviceName = name.parse().map_err(Error::InvalidName)?;
        let devices = self.peer.status().peers;
        if name != *self.peer.name() && devices.iter().all(|device| device.name != name) {
            self.warn(
                "no_such_device",
                format_args!("no device called {name} is known here"),
            )?;
        }
        Ok(name)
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
            LoggedChange::Unmarked => "unmarked",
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
