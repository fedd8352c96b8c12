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
    roster.revoke(&name("d4999"), false).unwrap();
    assert!(roster.is_revoked(&name("d4999")));
}

#[test]
fn only_admins_invite_and_revoke_and_only_names_that_make_sense() {
    let (founder, _silent) = absent_founder();
    let member = invited(&founder, "b");
    assert!(matches!(
        member.invite(&name("c"), &InviteOptions::default()),
        Err(Error::NotAdmin)
    ));
    assert!(matches!(
        member.revoke(&name("founder"), false),
        Err(Error::NotAdmin)
    ));
    assert!(matches!(
        founder.revoke(&name("founder"), false),
        Err(Error::OwnName(_))
    ));
    assert!(
        founder
            .revoke(&name("typo"), false)
            .unwrap_err()
            .to_string()
            .ends_with("known here: b")
    );
    founder.revoke(&name("b"), false).unwrap();
    assert!(matches!(
        founder.invite(&name("b"), &InviteOptions::default()),
        Err(Error::Revoked(_))
    ));

    let admin = invited_admin(&founder, "admin");
    assert_eq!(invited(&admin, "d").group(), founder.group());
    admin.revoke(&name("founder"), false).unwrap();
}

#[test]
fn of_two_replacements_made_at_once_both_admins_keep_the_same() {
    let first = founded("first");
    let second = invited_admin(&first, "second");
    let (original, signer) = (invited(&first, "web"), first.identity().signer().unwrap());
    let key = |generation, id| DeviceKey {
        name: name("web"),
        generation,
        id: Blob(vec![id]),
    };
    for (admin, id) in [(&first, 5), (&second, 7)] {
        let signed = SignedRuling::new(Ruling::Replaced(key(1, id)), first.group(), &signer);
        admin.merge_exclusion(&Exclusion(vec![signed.unwrap()]));
    }
    tell(&first, &second).unwrap();
    tell(&second, &first).unwrap();
    for admin in [&first, &second] {
        let is_void = |key: &DeviceKey| admin.exclusion_of(key).is_some();
        assert!(is_void(original.identity().key()) && is_void(&key(1, 5)));
        // The last is from a later plain invite.
        assert!(!is_void(&key(1, 7)) && !is_void(&key(1, 3)));
    }
}

#[test]
fn a_role_is_that_of_the_key_which_may_connect() {
    let first = founded("first");
    let second = invited_admin(&first, "second");
    invite(&first, "unused", InviteOptions::default().admin(true));
    assert_eq!(first.access_of(&name("unused")), None);

    let replacing = InviteOptions::default().replace(true);
    let rivals = [
        invited_with(&first, "web", replacing.clone().guest(reading("dns"))),
        invited_with(&second, "web", replacing.member()),
    ];
    tell(&first, &second).unwrap();
    tell(&second, &first).unwrap();
    for admin in [&first, &second] {
        let valid = rivals
            .iter()
            .filter_map(|it| admin.judge(&presented(it)).ok());
        assert_eq!(
            Vec::from_iter(valid),
            [admin.access_of(&name("web")).unwrap()]
        );
    }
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
