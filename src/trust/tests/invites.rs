use std::{fs, net::SocketAddr, time::Duration};

use super::*;
use crate::trust::JoinObstacle::*;

fn plain(admin: &Roster, device: &str) -> Invite {
    invite(admin, device, InviteOptions::default())
}

fn replacing() -> InviteOptions {
    InviteOptions::default().replace(true)
}

#[test]
fn an_invite_works_for_one_key_which_may_ask_again() {
    let dir = tempfile::tempdir().unwrap();
    let identity = Identity::found(name("admin")).unwrap();
    let restarted = || Roster::open(identity.clone(), Some(dir.path())).unwrap();
    let invite = plain(&restarted(), "web");
    let (first, second) = (holding(&invite), holding(&invite));
    // The answer is lost, and the admin killed.
    restarted().redeem(&first.join_request(&DIRECT).unwrap(), &DIRECT);
    assert_eq!(ask(&second, &restarted()), Some(Used));
    assert_eq!(ask(&first, &restarted()), None);
    assert_eq!(restarted().judge(&presented(&first)), Ok(Access::Member));
    assert!(!second.identity().has_certificate() && !second.wants_to_join());
    assert!(first.improved_by(&invite.0).unwrap().is_none());
}

#[test]
fn an_invite_that_cannot_work_says_why() {
    let admin = founded("admin");
    let brief = InviteOptions::default().expires_in(Duration::ZERO);
    let expired = invite(&admin, "a", brief);
    let [cancelled, replaced, revoked, void] = ["b", "c", "d", "e"].map(|it| plain(&admin, it));
    assert_eq!(admin.cancel_invites(&name("b")).unwrap(), 1);
    assert!(matches!(
        admin.cancel_invites(&name("b")),
        Err(Error::NoInvite(_))
    ));
    let newest = invite(&admin, "c", replacing());
    admin.revoke(&name("d"), false).unwrap();
    let unused = admin.unused_invites().into_iter().map(|it| it.name);
    assert_eq!(Vec::from_iter(unused), [name("e"), name("c")]);
    let refusals = [expired, cancelled, replaced, revoked].map(|it| ask(&holding(&it), &admin));
    assert_eq!(refusals, [Expired, Cancelled, Replaced, Revoked].map(Some));

    let (identity, backup) = admin.to_backup();
    let restored = Roster::from_backup(identity, &backup).unwrap();
    assert_eq!(ask(&holding(&newest), &restored), Some(Unknown));
    admin.rotate(&RotateOptions::default()).unwrap();
    assert_eq!(ask(&holding(&void), &admin), Some(Void));
}

#[test]
fn whoever_passes_a_request_on_gets_nothing_by_it() {
    let admin = founded("admin");
    let device = holding(&invite(
        &admin,
        "second",
        InviteOptions::default().admin(true),
    ));
    let request = device.join_request(&[2; 32]).unwrap();
    let relay = holding(&plain(&founded("other"), "second"));
    let swapped = JoinRequest {
        key_info: relay.join_request(&DIRECT).unwrap().key_info,
        signature: relay.join_request(&DIRECT).unwrap().signature,
        ..request.clone()
    };
    assert_eq!(admin.redeem(&swapped, &DIRECT), Unknown.into());
    assert!(device.take_answer(&request, admin.redeem(&request, &DIRECT)));
    assert_eq!(device.join_obstacle().unwrap().1, NeedsDirectLink);

    // Nor can it make the device give up, or join another group.
    assert!(!device.take_answer(&request, Used.into()));
    let stranger = founded("admin");
    let other = holding(&plain(&stranger, "second")).join_request(&DIRECT);
    assert!(!device.take_answer(&request, stranger.redeem(&other.unwrap(), &DIRECT)));
    let direct = device.join_request(&DIRECT).unwrap();
    let JoinAnswer::Welcome(mut welcome, proof) = admin.redeem(&direct, &DIRECT) else {
        panic!("it was refused")
    };
    // The last byte is of the authority's signature on itself, which nothing else checks.
    *welcome.authority.0.last_mut().unwrap() ^= 1;
    assert!(!device.take_answer(&direct, JoinAnswer::Welcome(welcome, proof)));
    assert_eq!(ask(&device, &admin), None);
    assert!(device.identity().is_admin());
}

#[test]
fn a_new_invite_keeps_the_key_of_a_device_that_waits_and_an_old_one_changes_nothing() {
    let admin = founded("admin");
    let first = plain(&admin, "web");
    let waiting = holding(&first);
    admin.cancel_invites(&name("web")).unwrap();
    let device = restarted_with(&waiting, &plain(&admin, "web"));
    let device = restarted_with(&device, &first);
    assert_eq!(ask(&device, &admin), None);
    assert_eq!(device.identity().key(), waiting.identity().key());
    assert!(
        device
            .improved_by(&plain(&admin, "web").0)
            .unwrap()
            .is_none()
    );

    let promoted = restarted_with(
        &device,
        &invite(&admin, "web", InviteOptions::default().admin(true)),
    );
    assert!(promoted.identity().has_certificate() && !promoted.identity().is_admin());
    assert_eq!(admin.access_of(&name("web")), Some(Access::Member));
    assert_eq!(ask(&promoted, &admin), None);
    assert_eq!(admin.access_of(&name("web")), Some(Access::Admin));
}

#[test]
fn a_replacing_invite_voids_the_old_key_at_once_and_makes_a_new_one() {
    let admin = founded("admin");
    let old = invited_guest(&admin, "web");
    let invite = invite(&admin, "web", replacing());
    assert!(matches!(
        admin.judge(&presented(&old)),
        Err(Barred::Excluded(_))
    ));
    let new = restarted_with(&old, &invite);
    assert_eq!(ask(&new, &admin), None);
    assert_ne!(new.identity().key().id, old.identity().key().id);
    assert_eq!(
        admin.judge(&presented(&new)),
        Ok(Access::Guest(reading("dns")))
    );
}

#[test]
fn an_admin_that_is_behind_neither_widens_a_guest_nor_leaves_a_stolen_key() {
    let first = founded("first");
    let behind = invited_admin(&first, "behind");
    invited_guest(&first, "web");
    let refusal = behind.invite(&name("web"), &replacing());
    assert!(matches!(refusal, Err(Error::UnknownRights(_))));

    // Two replacements by release 2 left a generation of 2.
    let admin = first.identity().signer().unwrap();
    let stolen = DeviceKey {
        generation: 2,
        ..invited_guest(&first, "web").identity().key().clone()
    };
    let replacement = SignedRuling::new(Ruling::Replaced(stolen.clone()), first.group(), &admin);
    first.merge_exclusion(&Exclusion(vec![replacement.unwrap()]));
    assert!(first.exclusion_of(&stolen).is_none());
    invite(&behind, "web", replacing().guest(reading("dns")));
    tell(&behind, &first).unwrap();
    assert!(first.exclusion_of(&stolen).is_some());
}

#[test]
fn an_invite_with_other_rights_cancels_the_unused_ones() {
    let admin = founded("admin");
    let wide = plain(&admin, "web");
    invite(
        &admin,
        "web",
        InviteOptions::default().guest(reading("dns")),
    );
    assert_eq!(ask(&holding(&wide), &admin), Some(Cancelled));
    assert_eq!(plain(&admin, "web").grant(), Some(&reading("dns")));
}

#[test]
fn a_change_that_cannot_be_saved_has_no_effect_but_a_revocation() {
    let dir = tempfile::tempdir().unwrap();
    let identity = Identity::found(name("admin")).unwrap();
    let admin = Roster::open(identity, Some(dir.path())).unwrap();
    let (guest, waiting) = (invited_guest(&admin, "web"), holding(&plain(&admin, "db")));
    // The draft's place is taken.
    fs::create_dir_all(dir.path().join("roster.new/x")).unwrap();
    for options in [replacing(), replacing().offline()] {
        assert!(matches!(
            admin.invite(&name("web"), &options),
            Err(Error::File { .. })
        ));
    }
    assert!(admin.grant(&name("web"), reading("all")).is_err());
    assert!(admin.rotate(&RotateOptions::default()).is_err());
    assert_eq!(ask(&waiting, &admin), Some(DiskFailing));
    assert_eq!(
        admin.judge(&presented(&guest)),
        Ok(Access::Guest(reading("dns")))
    );
    assert!(admin.identity().is_admin() && admin.unused_invites().len() == 1);

    let revoked = admin.revoke(&name("web"), false);
    assert!(matches!(revoked, Err(Error::RevocationNotSaved(_))) && admin.is_revoked(&name("web")));
    fs::remove_dir_all(dir.path().join("roster.new")).unwrap();
    let on_disk = Identity::load(dir.path()).unwrap().unwrap();
    assert_eq!(
        ask(&waiting, &Roster::open(on_disk, Some(dir.path())).unwrap()),
        None
    );
}

#[test]
fn an_invite_is_short_whatever_the_group_knows() {
    let admin = founded("gateway.example.org");
    admin.set_listen("[2001:db8::1]:7380".parse().unwrap());
    for member in ["fileserver", "backup-host-2", "workstation", "laptop"] {
        let address = |n| SocketAddr::new([0x2001, 0xdb8, 0, 0, 0, 0, 1, n].into(), 7380);
        invited(&admin, member);
        admin.note_advertised(&name(member), (1..9).map(address).collect());
    }
    admin.rotate(&RotateOptions::default()).unwrap();
    let grant = reading("drop*").with(Right::Read, "allow").unwrap();
    let options = replacing().guest(grant.with(Right::Add, "bans").unwrap());
    let invite = invite(&admin, "web-frontend-12", options);
    assert!(invite.to_string().len() <= 300, "{invite}");
    let devices = holding(&invite).devices();
    assert!(devices.len() >= 2 && devices.iter().all(|(_, at)| at.is_some()));
}
