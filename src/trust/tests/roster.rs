use std::net::SocketAddr;

use super::*;
use crate::trust::roster::MAX_DEVICES;

#[test]
fn gossip_cannot_grow_the_roster_without_bound_or_hide_a_name_from_revocation() {
    let roster = founded("a");
    for n in 0..2000 {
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
    roster.revoke(&name("d1999")).unwrap();
    assert!(roster.is_revoked(&name("d1999")));
}

#[test]
fn only_admins_invite_and_revoke_and_only_names_that_make_sense() {
    let (founder, _silent) = absent_founder();
    let member = invited(&founder, "b");
    assert!(matches!(
        member.invite(name("c"), false),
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
        founder.invite(name("b"), false),
        Err(Error::Revoked(_))
    ));

    let admin = founder
        .invite(name("admin"), true)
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
