use super::*;

fn keeping(names: &[&str]) -> RotateOptions {
    (names.iter()).fold(RotateOptions::default(), |all, it| all.keep(name(it)))
}

fn fates(admin: &Roster, options: RotateOptions) -> Vec<(String, Fate)> {
    let devices = admin.rotate(&options.dry_run(true)).unwrap().devices;
    (devices.into_iter().map(|it| (it.name.to_string(), it.fate))).collect()
}

#[test]
fn nothing_that_a_revoked_admin_signs_counts_where_the_news_has_come() {
    let founder = founded("founder");
    let (thief, hub) = (invited_admin(&founder, "thief"), invited(&founder, "hub"));
    let guest = invited_guest(&founder, "web");
    tell(&founder, &thief).unwrap();
    assert!(founder.revoke(&name("thief"), false).unwrap().is_some());

    let (minted, twin) = (invited(&thief, "minted"), invited(&thief, "hub"));
    thief.grant(&name("web"), reading("*")).unwrap();
    thief.revoke(&name("hub"), false).unwrap();
    // The guest hears the thief first.
    tell(&thief, &guest).unwrap();
    assert_eq!(guest.identity().grant(), Some(&reading("*")));
    for device in [&hub, &guest] {
        tell(&founder, device).unwrap();
        tell(&thief, device).unwrap();
        assert_eq!(device.group(), founder.group());
        assert!(matches!(
            device.judge(&presented(&thief)),
            Err(Barred::Excluded(_))
        ));
        for stranger in [&minted, &twin] {
            assert_eq!(device.judge(&presented(stranger)), Err(Barred::NotKept));
        }
        assert_eq!(device.judge(&presented(&hub)), Ok(Access::Member));
        assert_eq!(
            device.judge(&presented(&guest)),
            Ok(Access::Guest(reading("dns")))
        );
    }
    assert_eq!(guest.identity().grant(), Some(&reading("dns")));

    let Err(Barred::Excluded(proof)) = hub.judge(&presented(&thief)) else {
        unreachable!()
    };
    thief.merge_exclusion(&proof);
    assert!(thief.own_exclusion().is_some());
}

#[test]
fn a_name_is_doubtful_unless_this_admin_gave_it_its_one_key_and_its_rights() {
    let founder = founded("founder");
    let second = invited_admin(&founder, "second");
    let [_, twice, _] = ["plain", "twice", "widened"].map(|it| invited_guest(&founder, it));
    tell(&founder, &second).unwrap();
    let (theirs, twin) = (invited(&second, "theirs"), invited_guest(&second, "twice"));
    second.grant(&name("widened"), reading("*")).unwrap();
    second.note_advertised(&name("rumour"), Vec::new());
    tell(&second, &founder).unwrap();

    let Err(Error::RotationDue { cause, .. }) = founder.revoke(&name("second"), false) else {
        panic!("it rotated")
    };
    let doubtful = ["rumour", "theirs", "twice", "widened"].map(name);
    assert!(matches!(*cause, Error::Doubtful(names) if names == doubtful));
    assert_eq!(founder.excluded_admins(), [name("second")]);
    assert_eq!(
        fates(&founder, keeping(&[]))[0],
        ("plain".into(), Fate::Kept)
    );
    let keyless = founder.rotate(&keeping(&["rumour"]));
    assert!(matches!(keyless, Err(Error::NoKeyToKeep { keys: 0, .. })));

    let options = keeping(&["theirs", "twice"]).drop(name("rumour"));
    founder.rotate(&options.drop(name("widened"))).unwrap();
    assert!(
        founder.judge(&presented(&theirs)).is_ok() && founder.judge(&presented(&twice)).is_ok()
    );
    assert_eq!(founder.judge(&presented(&twin)), Err(Barred::NotKept));
    assert!(founder.excluded_admins().is_empty() && founder.is_only_admin());
    assert!(
        fates(&founder, keeping(&[]))
            .iter()
            .all(|it| it.1 == Fate::Kept)
    );
    // A dropped device comes back only with rights that are said again.
    let plain = founder.invite(&name("widened"), &InviteOptions::default());
    assert!(matches!(plain, Err(Error::UnknownRights(_))));
    assert!(founder.grants().contains(&(name("widened"), reading("*"))));
    let back = presented(&invited_guest(&founder, "widened"));
    assert_eq!(founder.judge(&back), Ok(Access::Guest(reading("dns"))));
    founder.note_backed_up();
    assert!(!founder.is_only_admin());
}

#[test]
fn a_device_that_knows_an_admin_as_revoked_does_not_follow_its_hand_over() {
    let founder = founded("founder");
    let thief = invited_admin(&founder, "thief");
    let hub = invited(&thief, "hub");
    tell(&thief, &founder).unwrap();
    assert!(founder.revoke(&name("thief"), false).is_err());
    tell(&founder, &hub).unwrap();
    thief
        .rotate(&RotateOptions::default().drop(name("founder")))
        .unwrap();
    assert_eq!(tell(&thief, &hub), Err(Rejected::Rival));
    assert!(hub.is_revoked(&name("thief")));
}

#[test]
fn a_revocation_that_a_hand_over_undoes_is_reported_by_its_maker() {
    let first = founded("first");
    let (second, _lost) = (invited_admin(&first, "second"), invited(&first, "lost"));
    tell(&first, &second).unwrap();
    second.revoke(&name("lost"), false).unwrap();
    assert!(second.undone_exclusions().is_empty());
    first.rotate(&keeping(&[])).unwrap();
    tell(&first, &second).unwrap();
    assert_eq!(second.undone_exclusions(), [name("lost")]);
    first.revoke(&name("lost"), false).unwrap();
    tell(&first, &second).unwrap();
    assert!(second.undone_exclusions().is_empty());
}

#[test]
fn a_fresh_invite_moves_a_device_from_a_rival_authority_for_good() {
    let first = founded("first");
    let (second, hub) = (invited_admin(&first, "second"), invited(&first, "hub"));
    tell(&first, &second).unwrap();
    first.rotate(&keeping(&[])).unwrap();
    second.rotate(&keeping(&["first", "hub"])).unwrap();
    let wrong = invite(&second, "hub", InviteOptions::default());
    let hub = restarted_with(&hub, &wrong);
    assert_eq!(ask(&hub, &second), None);
    assert_eq!(tell(&first, &hub), Err(Rejected::Rival));

    let moved = restarted_with(&hub, &invite(&first, "hub", InviteOptions::default()));
    assert_eq!(ask(&moved, &first), None);
    let moved = restarted_with(&moved, &wrong);
    assert_eq!((tell(&first, &moved), ask(&moved, &second)), (Ok(()), None));
    assert_eq!(moved.identity().key(), hub.identity().key());
    assert_eq!(tell(&second, &moved), Err(Rejected::Rival));
}

#[test]
fn replacing_an_admins_key_replaces_the_authority_and_keeps_the_old_key_void() {
    let founder = founded("founder");
    let old = invited_admin(&founder, "second");
    let options = InviteOptions::default().replace(true);
    let (_, rotation) = founder.invite(&name("second"), &options).unwrap();
    assert!(rotation.is_some());
    assert_eq!(
        founder.judge(&presented(&invited(&old, "minted"))),
        Err(Barred::NotKept)
    );
    // Even a plain invite does not bless the stolen key.
    let new = restarted_with(&old, &invite(&founder, "second", InviteOptions::default()));
    assert_eq!(ask(&new, &founder), None);
    assert!(new.identity().key().id != old.identity().key().id && !new.identity().is_admin());
}

#[test]
fn a_kept_guest_can_still_show_its_earlier_key() {
    let admin = founded("admin");
    let (old, member) = (invited_guest(&admin, "web"), invited(&admin, "member"));
    let new = invited_with(&admin, "web", InviteOptions::default().replace(true));
    admin.rotate(&keeping(&[])).unwrap();
    let shown = old.identity().credentials().chain.clone();
    let id = admin.earlier_key(&shown, new.identity().key());
    assert_eq!(id, Some(old.identity().key().id_bytes()));
    // The void key stays out even where its replacement is withheld.
    let mut news = admin.gossip_since(&mut GossipCursor::default()).signed;
    let is_replacement =
        |it: &Record| matches!(it, Record::Ruling(it) if matches!(it.ruling, Ruling::Replaced(_)));
    news.records.retain(|it| !is_replacement(it));
    member.merge_records(&news).unwrap();
    assert!(admin.judge(&presented(&old)).is_err() && member.judge(&presented(&old)).is_err());
}

#[test]
fn an_admin_vouches_for_no_grant_but_its_own() {
    let founder = founded("founder");
    let rogue = invited_admin(&founder, "rogue");
    let guest = InviteOptions::default().guest(reading("dns"));
    let [web, db] = ["web", "db"].map(|it| holding(&invite(&founder, it, guest.clone())));
    founder.grant(&name("db"), reading("own")).unwrap();
    founder.redeem(&web.join_request(&DIRECT).unwrap(), &DIRECT);
    tell(&founder, &rogue).unwrap();
    rogue.grant(&name("web"), reading("*")).unwrap();
    tell(&rogue, &founder).unwrap();
    assert_eq!([ask(&web, &founder), ask(&db, &founder)], [None, None]);
    let fates = fates(&founder, keeping(&[])).into_iter().map(|it| it.1);
    assert_eq!(
        Vec::from_iter(fates),
        [Fate::Kept, Fate::Kept, Fate::Doubtful]
    );
}

#[test]
fn a_hand_over_that_a_guest_brings_leaves_the_other_guests_known_as_guests() {
    let admin = founded("admin");
    let (member, _other) = (invited(&admin, "member"), invited_guest(&admin, "other"));
    let carrier = invited_guest(&admin, "carrier");
    tell(&admin, &member).unwrap();
    admin.rotate(&keeping(&[])).unwrap();
    let for_guest = admin.gossip_since(&mut GossipCursor::new(Some(name("carrier"))));
    carrier.merge_records(&for_guest.signed).unwrap();
    tell(&carrier, &member).unwrap();
    assert!(carrier.access_of(&name("other")).is_none() && member.is_guest(&name("other")));
}

#[test]
fn the_authority_can_be_replaced_many_times_and_then_is_refused_in_words() {
    let admin = founded("admin");
    let (old, mut rotations) = (invited(&admin, "old"), 0);
    let refusal = loop {
        match admin.rotate(&keeping(&[])) {
            Ok(_) => rotations += 1,
            Err(refusal) => break refusal,
        }
    };
    assert!(
        matches!(refusal, Error::TooManyHandOvers) && rotations >= 80,
        "{rotations}"
    );
    let new = invited(&admin, "new");
    tell(&admin, &old).unwrap();
    assert_eq!(old.judge(&presented(&new)), Ok(Access::Member));
}

#[test]
fn of_two_grants_made_at_once_all_choose_one_and_say_so() {
    let first = founded("first");
    let (second, guest) = (
        invited_admin(&first, "second"),
        invited_guest(&first, "web"),
    );
    let signer = first.identity().signer().unwrap();
    let granted = |set| {
        let (name, serial, grant) = (name("web"), 7, reading(set));
        let ruling = SignedRuling::new(
            Ruling::Granted {
                name,
                serial,
                grant,
            },
            first.group(),
            &signer,
        );
        Records {
            successors: Vec::new(),
            records: vec![Record::Ruling(ruling.unwrap())],
        }
    };
    for (device, sets) in [(&first, ["a", "b"]), (&guest, ["b", "a"])] {
        sets.iter()
            .for_each(|set| device.merge_records(&granted(set)).unwrap());
        assert_eq!(device.rival_grants(), [name("web")]);
    }
    assert_eq!(
        first.access_of(&name("web")).unwrap().grant(),
        guest.identity().grant()
    );
    tell(&first, &second).unwrap();
    second.grant(&name("web"), reading("c")).unwrap();
    tell(&second, &guest).unwrap();
    assert_eq!(
        (guest.rival_grants(), guest.identity().grant()),
        (vec![], Some(&reading("c")))
    );
}
