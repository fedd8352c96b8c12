//! From a downloaded list to its set.

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use super::{
    download::Download,
    saved::{Loaded, Subscription},
};
use crate::{
    crdt::Timestamp,
    lists,
    socket::{
        Client, JsonMember, Upload,
        reply::{Replaced, Reply},
        request,
    },
};

/// Reads `body`, and keeps in `subscription` what that has settled, such as the field.
pub fn read(
    subscription: &mut Subscription,
    body: &[u8],
    notes: &mut Vec<String>,
) -> Result<Upload<JsonMember>> {
    let mut members = Upload::new();
    let keep = &mut |member| members.push(&JsonMember(member));
    subscription.list = lists::read_members(body, &subscription.list, notes, keep)?;
    Ok(members)
}

/// Makes `set` equal to the `members` of `download`, unless the guard refuses.
pub fn replace(
    client: &mut Client,
    set: &str,
    subscription: &mut Subscription,
    (download, members): (Download, Upload<JsonMember>),
    dry_run: bool,
) -> Result<Replaced> {
    let mut request = request::Replace {
        set: set.into(),
        note: subscription.note.clone(),
        dry_run,
        ..Default::default()
    };
    subscription.guard.apply(members.count(), &mut request)?;
    let replaced = client.write(request, members, |_, _| {})?;
    subscription.loaded = Loaded {
        at_ms: now(),
        validators: download.validators,
        members_hash: members_hash(client, set)?,
    };
    Ok(replaced)
}

pub fn members_hash(client: &mut Client, set: &str) -> Result<u64> {
    let (set, mut hash) = (set.into(), Xxh3::new());
    client.stream(request::List { set, prefix: None }, |reply| {
        if let Reply::Members(members) = reply {
            for JsonMember(member) in members {
                hash.update(&(member.len() as u64).to_le_bytes());
                hash.update(&member);
            }
        }
        Ok::<_, anyhow::Error>(())
    })?;
    Ok(hash.digest())
}

/// `set` without the policy that a bare name has.
pub fn job_name(set: &str) -> String {
    set.strip_suffix(":add-wins").unwrap_or(set).into()
}

pub fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}
