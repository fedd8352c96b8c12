//! The store that a device goes on with after a change of role, or of a guest's key or grant.
//!
//! The next store is built beside the present one. Saving the new identity decides between them, so
//! a kill at any step leaves one identity with its whole store.

use std::path::Path;

use super::unsent;
use crate::{
    crdt::{Delta, Replica, Span, Writer},
    device::Grant,
    history,
    peer::{
        Error,
        driver::{host::random, successor},
    },
    store::{GuestKey, Owner, Store, catch_up},
    sync::{Before, Carried, Commit, Heir, Succession, carry_over},
    trust::Identity,
};

pub(super) fn owner_of(identity: &Identity) -> Owner {
    owner_under(identity, identity.grant())
}

pub(super) fn owner_under(identity: &Identity, grant: Option<&Grant>) -> Owner {
    let guest_key = |grant| GuestKey::new(identity.author().key_id, grant);
    Owner {
        group: identity.group().to_bytes(),
        guest: grant.map(guest_key),
    }
}

/// Builds a store for `next`, if it cannot use the one in `dir`. Returns the identity to save, after
/// which [`Store::settle_successor`] puts that store in place. One for the same key is there already.
pub(in crate::peer) fn prepare(
    dir: &Path,
    present: Option<&Identity>,
    next: Identity,
) -> Result<Identity, Error> {
    let owner = owner_of(&next);
    let Some(previous) = Store::owner(dir, owner.group)?.filter(|previous| *previous != owner)
    else {
        return Ok(next);
    };
    if let (Some(old), Some(new)) = (previous.guest, owner.guest)
        && old.key_id() == new.key_id()
        && let Some(grant) = next.grant()
    {
        return change_grant(dir, previous, &next, grant).map(|()| next);
    }
    let (_, old) = Store::open(dir, previous, Writer::new(random()))?;
    let has_written = |key_id: &_| old.writers_of_key(key_id).next().is_some();
    let next = next.succeeding(present, |key_id| {
        old.may_have_unsent() && has_written(key_id)
    });
    let Carried {
        replica,
        left,
        has_lost_removals,
    } = match next.grant() {
        Some(grant) => carry_to_guest(&old, &next, grant, Before::OtherKey),
        None => carry_to_member(&old, &next),
    };
    unsent::keep(dir, &left)?;
    if has_lost_removals {
        unsent::warn_of_lost_removals();
    }
    Store::prepare_successor(dir, owner, &Commit::of_all(&replica))?;
    // The history has entries that the new grant may hide.
    history::erase(dir).map_err(|cause| unsent::failure(dir, cause))?;
    catch_up::mark(dir);
    tracing::warn!("with this key the device starts a new history, and fetches the sets afresh");
    Ok(next)
}

/// With the same key nothing need be saved first, so the store is replaced at once.
fn change_grant(dir: &Path, previous: Owner, guest: &Identity, grant: &Grant) -> Result<(), Error> {
    let (mut store, old) = Store::open(dir, previous, Writer::new(random()))?;
    let carried = carry_to_guest(&old, guest, grant, Before::SameKey(None));
    if carried.has_lost_removals {
        unsent::warn_of_lost_removals();
    }
    let succession = Succession {
        left: carried.left,
        has_lost_removals: carried.has_lost_removals,
        has_new_view: true,
        is_behind: true,
    };
    let state = Commit::of_all(&carried.replica);
    Ok(successor::install(
        &mut store,
        grant,
        &state,
        &succession,
        None,
    )?)
}

fn carry_to_guest(old: &Replica, guest: &Identity, grant: &Grant, before: Before<'_>) -> Carried {
    let mut key_ids = guest.earlier_key_ids();
    key_ids.push(guest.author().key_id);
    let heir = Heir {
        name: guest.name(),
        key_ids: &key_ids,
        grant,
        before,
    };
    carry_over(old, heir, random())
}

/// A member may pass on any dot, so a guest that becomes one keeps all that it did itself.
fn carry_to_member(old: &Replica, member: &Identity) -> Carried {
    let mut replica = Replica::new(Writer::new(random()));
    if old.may_have_unsent() {
        let own = (old.entries_in(Span::ALL))
            .filter(|(dot, _)| old.author_name(dot.writer) == Some(member.name().as_str()));
        let removed = old.own_removals().within(Span::ALL).collect();
        replica.merge(&Delta::new(own, removed));
        replica.ledger.unsent = true;
    }
    Carried {
        replica,
        left: Delta::default(),
        has_lost_removals: false,
    }
}
