use std::{collections::BTreeSet, iter};

use super::*;

const START: Duration = Duration::ZERO;

fn name(index: usize) -> DeviceName {
    format!("d{index}").parse().unwrap()
}

fn mesh_knowing(others: usize) -> Mesh {
    let mut mesh = Mesh::new(7);
    (0..others).for_each(|index| mesh.handle_hint(&name(index), START));
    mesh
}

fn actions(mesh: &mut Mesh, now: Duration) -> Vec<MeshAction> {
    iter::from_fn(|| mesh.poll_action(now)).collect()
}

#[test]
fn seventeen_devices_form_a_full_mesh_and_eighteen_do_not() {
    assert_eq!(actions(&mut mesh_knowing(16), START).len(), 16);
    assert_eq!(actions(&mut mesh_knowing(17), START).len(), 8);
}

#[test]
fn waits_grow_to_five_seconds_and_a_hint_ends_them() {
    let mut mesh = mesh_knowing(1);
    let (mut now, mut waits) = (START, Vec::new());
    for _ in 0..12 {
        assert_eq!(actions(&mut mesh, now), [MeshAction::Dial(name(0))]);
        mesh.handle_dial_failed(&name(0), now);
        assert_eq!(actions(&mut mesh, now), []);
        let deadline = mesh.next_deadline().unwrap();
        waits.push((deadline - now).as_millis());
        now = deadline;
    }
    assert!(waits[0] <= 100, "{waits:?}");
    assert!(waits[6..].iter().all(|ms| (2500..=5000).contains(ms)));

    let early = now - Duration::from_secs(2);
    mesh.handle_hint(&name(0), early);
    assert_eq!(actions(&mut mesh, early), [MeshAction::Dial(name(0))]);
}

#[test]
fn a_device_is_a_long_shot_after_ten_failures_and_until_there_is_news_of_it() {
    let mut mesh = mesh_knowing(1);
    let mut now = START;
    for _ in 0..10 {
        assert!(!mesh.is_long_shot(&name(0)));
        actions(&mut mesh, now);
        mesh.handle_dial_failed(&name(0), now);
        now = mesh.next_deadline().unwrap();
    }
    assert!(mesh.is_long_shot(&name(0)));

    let mut returned = mesh.clone();
    returned.handle_connected(&name(0), (), now);
    returned.handle_disconnected(&name(0), now + STEADY_AFTER);
    assert!(!returned.is_long_shot(&name(0)));
    mesh.handle_hint(&name(0), now);
    assert!(!mesh.is_long_shot(&name(0)));
}

#[test]
fn a_failed_dial_does_not_undo_a_connection_that_came_in_meanwhile() {
    let mut mesh = mesh_knowing(1);
    actions(&mut mesh, START);
    mesh.handle_connected(&name(0), (), START);
    mesh.handle_dial_failed(&name(0), START);
    assert_eq!(mesh.next_deadline(), None);
}

#[test]
fn a_seventeenth_neighbour_evicts_one() {
    let mut mesh = mesh_knowing(40);
    (0..17).for_each(|index| _ = mesh.handle_connected(&name(index), (), START));
    assert!(matches!(
        actions(&mut mesh, START)[..],
        [MeshAction::Evict(..)]
    ));
}

#[test]
fn a_device_content_with_its_half_comes_to_dial_the_other() {
    let mut mesh = mesh_knowing(40);
    let half: BTreeSet<_> = (0..20).map(name).collect();
    (0..8).for_each(|index| _ = mesh.handle_connected(&name(index), (), START));
    let crossed = (0..20).any(|_| {
        let now = mesh.next_deadline().unwrap();
        let [MeshAction::Evict(..), MeshAction::Dial(new)] = &actions(&mut mesh, now)[..] else {
            panic!("a swap is one eviction and one dial");
        };
        mesh.handle_connected(new, (), now);
        !half.contains(new)
    });
    assert!(crossed);
}

/// Lets every dial fail after five seconds, and yields whom each round dialled.
fn unanswered_rounds(mesh: &mut Mesh, rounds: u32) -> Vec<Vec<DeviceName>> {
    let round = |index| {
        let (now, mut dialled) = (Duration::from_secs(5) * index, Vec::new());
        while let Some(MeshAction::Dial(name)) = mesh.poll_action(now) {
            dialled.push(name);
        }
        for name in &dialled {
            mesh.handle_dial_failed(name, now + Duration::from_secs(5));
        }
        dialled
    };
    (0..rounds).map(round).collect()
}

#[test]
fn a_neighbour_that_outlasted_200_others_is_dialled_first_after_a_restart() {
    let mut before = mesh_knowing(201);
    before.handle_connected(&name(77), (), START);
    for index in (0..201).filter(|index| *index != 77) {
        before.handle_connected(&name(index), (), START);
        before.handle_disconnected(&name(index), START);
    }
    let mut mesh = mesh_knowing(201);
    mesh.recall(&before.latest_neighbours());
    let rounds = unanswered_rounds(&mut mesh, 50);
    assert_eq!(rounds[0][0], name(77));
    // It stays ahead of the rest, and they still all get their turn.
    assert!(
        rounds
            .chunks(2)
            .all(|pair| pair.concat().contains(&name(77)))
    );
    assert_eq!(BTreeSet::from_iter(rounds.concat()).len(), 201);
}

#[test]
fn news_of_a_device_puts_it_ahead_of_those_that_were_tried() {
    let mut mesh = mesh_knowing(200);
    unanswered_rounds(&mut mesh, 25);
    let now = Duration::from_secs(200);
    mesh.handle_hint(&name(77), now);
    assert_eq!(mesh.poll_action(now), Some(MeshAction::Dial(name(77))));
}

/// Whom a device dials, and when, while nobody answers.
fn search(mesh: &mut Mesh, until: Duration) -> Vec<(Duration, DeviceName)> {
    let (mut now, mut dials) = (START, Vec::new());
    let mut failed = 0;
    while now < until {
        while let Some(MeshAction::Dial(name)) = mesh.poll_action(now) {
            dials.push((now, name));
        }
        let fails_at = dials[failed].0 + Duration::from_secs(5);
        now = mesh.next_deadline().unwrap().min(fails_at);
        if now == fails_at {
            mesh.handle_dial_failed(&dials[failed].1, now);
            failed += 1;
        }
    }
    dials
}

#[test]
fn after_a_restart_those_heard_of_last_are_dialled_within_a_second_and_all_within_twenty() {
    let names: Vec<_> = (0..130).map(name).collect();
    let mut before = mesh_knowing(130);
    before.handle_running(&names.iter().collect());
    before.handle_running(&names[120..].iter().collect());
    let mut mesh = mesh_knowing(130);
    mesh.recall(&names[120..128]);
    mesh.recall_heard(before.last_heard().to_vec());

    let dials = search(&mut mesh, Duration::from_secs(60));
    let dialled_within = |seconds| -> BTreeSet<_> {
        let early = dials.iter().filter(|(at, _)| at.as_secs() < seconds);
        early.map(|(_, name)| name).collect()
    };
    assert!(dialled_within(1).is_superset(&names[120..].iter().collect()));
    assert_eq!(dialled_within(20).len(), 130);
    // Once all were tried, it is back to eight dials in five seconds.
    let late = dials.iter().filter(|(at, _)| at.as_secs() >= 50);
    assert_eq!(late.count(), 16);
}

#[test]
fn the_order_of_those_heard_changes_only_when_one_starts_or_stops() {
    let [a, b, c] = [0, 1, 2].map(name);
    let mut mesh = mesh_knowing(3);
    mesh.handle_running(&[&a, &b, &c].into());
    let first = mesh.last_heard().to_vec();
    for running in [[&a, &b, &c].into(), BTreeSet::new()] {
        mesh.handle_running(&running);
        assert_eq!(mesh.last_heard(), first);
    }
    mesh.handle_running(&[&a, &c].into());
    mesh.handle_running(&[&c].into());
    assert_eq!(mesh.last_heard(), [c, a, b]);
}
