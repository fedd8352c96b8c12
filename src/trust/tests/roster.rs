use std::net::SocketAddr;

use super::*;
use crate::trust::roster::MAX_DEVICES;

#[test]
fn gossip_cannot_grow_the_roster_without_bound_or_hide_a_name_from_revocation() {
    let roster = founded("a");
    for n in 0..5000 {
        let addresses = (1..100)
            .map(|port| SocketAddr::new([127, 0, 0, 1].into(), port))
            .collect();
        roster.merge_contact(address::Contact {
            name: name(&format!("d{n}")),
            version: u64::MAX,
            addresses,
        });
    }
    assert_eq!(roster.devices().len(), MAX_DEVICES);
    assert_eq!(
        roster.addresses_of(&name("d0")).len(),
        address::MAX_ADDRESSES
    );
    roster.revoke(&name("d4999")).unwrap();
    assert!(roster.is_revoked(&name("d4999")));
}

#[test]
fn only_admins_invite_and_revoke_and_only_names_that_make_sense() {
    let (founder, _silent) = absent_founder();
    let member = invited(&founder, "b");
    assert!(matches!(
        member.invite(name("c"), &InviteOptions::default()),
        Err(Error::NotAdmin)
    ));
    assert!(matches!(
        member.revoke(&name("founder")),
        Err(Error::NotAdmin)
    ));
    assert!(matches!(
        founder.revoke(&name("founder")),
        Err(Error::OwnName(_))
    ));
    assert!(
        founder
            .revoke(&name("typo"))
            .unwrap_err()
            .to_string()
            .ends_with("known here: b")
    );
    founder.revoke(&name("b")).unwrap();
    assert!(matches!(
        founder.invite(name("b"), &InviteOptions::default()),
        Err(Error::Revoked(_))
    ));

    let admin = founder
        .invite(name("admin"), &InviteOptions::default().admin(true))
        .unwrap()
        .identity()
        .clone();
    let admin = Roster::open(admin, None).unwrap();
    assert_eq!(
        invited(&admin, "d").identity().group(),
        founder.identity().group()
    );
    admin.revoke(&name("founder")).unwrap();
}

fn tell(from: &Roster, to: &Roster) {
    let gossip = from.gossip_since(&mut GossipCursor::default());
    to.merge_exclusion(Exclusion::Replaced(gossip.replacements))
        .unwrap();
    gossip
        .contacts
        .into_iter()
        .for_each(|each| to.merge_contact(each));
    gossip
        .forgettings
        .into_iter()
        .for_each(|each| to.merge_forgetting(each));
}

#[test]
fn of_two_replacements_made_at_once_both_admins_keep_the_same() {
    let first = founded("first");
    let second = first.invite(name("second"), &InviteOptions::default().admin(true));
    let second = Roster::open(second.unwrap().identity().clone(), None).unwrap();
    let key = |admin: &Roster, replace| {
        let invite = admin.invite(name("web"), &InviteOptions::default().replace(replace));
        invite.unwrap().identity().key().clone()
    };
    let original = key(&first, false);
    let mut rivals = [key(&first, true), key(&second, true)];
    rivals.sort();
    tell(&first, &second);
    tell(&second, &first);
    // Enough that some have a lesser id than the winner's.
    let later: Vec<_> = (0..20).map(|_| key(&second, false)).collect();
    for admin in [&first, &second] {
        let is_void = |key| admin.exclusion_of(key).is_some();
        assert!(is_void(&original) && is_void(&rivals[0]) && !is_void(&rivals[1]));
        assert!(!later.iter().any(is_void));
    }
    let next = key(&first, true);
    assert!(first.exclusion_of(&later[0]).is_some() && first.exclusion_of(&next).is_none());
}

#[test]
fn a_replacement_signs_the_same_bytes_in_every_release() {
    let key = DeviceKey {
        name: name("a"),
        generation: 2,
        id: Blob(vec![9]),
    };
    let statement = Replacement::statement("61".repeat(16).parse().unwrap(), &key);
    assert_eq!(
        statement,
        b"dotset replacement 1\0aaaaaaaaaaaaaaaa\x01a\x02\x01\x09"
    );
    let stored = serde_json::to_string(&Replacement {
        key,
        signature: Blob(vec![7]),
    })
    .unwrap();
    assert_eq!(
        stored,
        r#"{"key":{"name":"a","generation":2,"id":"CQ=="},"signature":"Bw=="}"#
    );
}

#[test]
fn forgettings_are_bounded_and_none_is_for_good() {
    let roster = founded("a");
    let forgetting = |n: u64, version| Forgetting {
        name: name(&format!("d{n}")),
        version,
    };
    (0..5000).for_each(|n| roster.merge_forgetting(forgetting(n, n)));
    let mut cursor = GossipCursor::default();
    assert_eq!(
        roster.gossip_since(&mut cursor).forgettings.len(),
        MAX_DEVICES
    );
    roster.merge_forgetting(forgetting(5, 5));
    roster.merge_forgetting(forgetting(6, u64::MAX));
    assert_eq!(roster.gossip_since(&mut cursor).forgettings, []);

    roster.note_advertised(&name("d4999"), Vec::new());
    roster.merge_forgetting(forgetting(4999, 4999));
    assert_eq!(roster.devices(), [(name("d4999"), None)]);
}
