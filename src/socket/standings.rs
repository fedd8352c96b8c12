//! The request that gives the members of several sets with their deadlines, and then their changes.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::timeout;

use super::{
    failure::{Code, Failure},
    json::JsonMember,
    reply::{Count, Done, Reply, Standing},
    request::Standings,
    session::{Outcome, Session},
};
use crate::{
    crdt::{SetId, SetPattern},
    peer::{self, Error, StandingUpdate},
};

const MAX_PATTERNS: usize = 256;
/// How often to see whether a grant has changed, and with it the sets and the ranges that count.
const GRANT_CHECK: Duration = Duration::from_secs(1);

impl Session<'_> {
    pub fn standings(&mut self, Standings { sets, follow }: Standings) -> Outcome<Standings> {
        if sets.len() > MAX_PATTERNS {
            let message = format!("name at most {MAX_PATTERNS} sets, or let some end in *");
            return Err(Failure::new(Code::TooLarge, message));
        }
        let patterns = sets.iter().map(|set| set.parse());
        let patterns: Vec<SetPattern> = patterns.collect::<Result<_, _>>()?;
        // On a guest, a set that it may not read would pass for an empty one.
        let peer = self.peer;
        let check_readable =
            || (patterns.iter()).try_for_each(|it| peer.check_readable(it.as_set()));
        let mut updates = peer.watch_standings(patterns.clone());
        let mut rights = peer.range_rights();
        loop {
            let earlier = std::mem::replace(&mut rights, peer.range_rights());
            if !rights.agrees_with(&earlier) {
                updates.start_again();
            }
            self.lines.flush()?;
            let update = self.while_connected(timeout(GRANT_CHECK, updates.next()))?;
            check_readable()?;
            let Ok(update) = update else {
                continue;
            };
            match update.ok_or(Error::ShutDown)? {
                StandingUpdate::Snapshot(sets) => {
                    let mut count = 0;
                    for (set, snapshot) in sets {
                        let _claim = self.claim_copy(&set)?;
                        let rows = peer.standings(&rights, &snapshot);
                        count += self.queue_standings(&set, rows.map(Standing::from))?;
                    }
                    self.lines.queue(Reply::Snapshot(Count { count }))?;
                }
                StandingUpdate::Changes(sets) => {
                    for (set, touched) in sets {
                        let rows = touched.into_iter().map(|(member, entries)| {
                            let entries = entries.iter().map(|(dot, entry)| (*dot, entry));
                            let gone = || Standing {
                                member: JsonMember(member),
                                gone: true,
                                ..Standing::default()
                            };
                            peer.standing(&rights, entries)
                                .map_or_else(gone, Into::into)
                        });
                        self.queue_standings(&set, rows)?;
                    }
                    self.lines.queue(Reply::BatchEnd {})?;
                }
            }
            if !follow {
                return Ok(Done {});
            }
        }
    }

    fn queue_standings(
        &mut self,
        set: &SetId,
        rows: impl Iterator<Item = Standing>,
    ) -> Result<usize, Failure> {
        self.lines.queue(Reply::Set(set.to_string()))?;
        Ok(self.lines.queue_all(Reply::Standings, rows)?)
    }
}

impl From<peer::Standing> for Standing {
    fn from(standing: peer::Standing) -> Self {
        Self {
            member: JsonMember(standing.member),
            value: standing.value.map(JsonMember),
            expires_ms: standing.deadline,
            beyond_grant: standing.is_beyond_grant,
            gone: false,
        }
    }
}
