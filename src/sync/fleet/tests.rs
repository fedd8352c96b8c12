use super::*;

const GONE: Parting = Parting::Lost {
    silent_for: Duration::ZERO,
};

/// Devices by number, whose ticks come in turn.
struct Group {
    names: Vec<DeviceName>,
    fleets: Vec<Fleet>,
    health: Vec<Health>,
    now: Duration,
    bytes: usize,
}

impl Group {
    fn new(size: usize, guests: &[usize]) -> Self {
        let names: Vec<DeviceName> = (0..size)
            .map(|number| format!("device-{number:04}").parse().unwrap())
            .collect();
        let fleet = |number| {
            Fleet::new(
                Clone::clone(&names[number]),
                guests.contains(&number),
                1 << 30,
            )
        };
        let health = Health {
            version: "0.2.0".into(),
            disk_failing: false,
            hook_failing: false,
        };
        Self {
            fleets: (0..size).map(fleet).collect(),
            health: vec![health; size],
            names,
            now: Duration::ZERO,
            bytes: 0,
        }
    }

    fn chain(size: usize, guests: &[usize]) -> Self {
        let mut group = Self::new(size, guests);
        (1..size).for_each(|number| group.link(number - 1, number));
        group.run(5);
        group
    }

    fn link(&mut self, a: usize, b: usize) {
        for (here, there) in [(a, b), (b, a)] {
            let is_guest = self.fleets[there].is_guest;
            self.fleets[here].handle_connected(&self.names[there], is_guest);
        }
    }

    fn cut(&mut self, a: usize, b: usize, parting: Parting) {
        for (here, there) in [(a, b), (b, a)] {
            self.fleets[here].handle_disconnected(&self.names[there], parting, self.now);
        }
    }

    fn run(&mut self, seconds: usize) {
        for here in (0..seconds)
            .flat_map(|_| 0..self.names.len())
            .collect::<Vec<_>>()
        {
            if here == 0 {
                self.now += FLEET_TICK;
            }
            self.fleets[here].handle_tick(self.health[here].clone(), |_| true, self.now);
            for to in self.fleets[here].links.keys().cloned().collect::<Vec<_>>() {
                let there = self.names.binary_search(&to).unwrap();
                for sighting in self.fleets[here].take_due(&to, self.now) {
                    self.bytes += frame_len(&sighting);
                    self.fleets[there].handle_sighting(&self.names[here], sighting, self.now);
                }
            }
        }
    }

    fn news(&self, at: usize, of: usize) -> News {
        self.fleets[at].news_of(&self.names[of], self.now)
    }

    fn via(&self, at: usize, of: usize) -> Option<usize> {
        Some(self.names.binary_search(&self.news(at, of).via?).unwrap())
    }

    fn reaches(&self, at: usize, of: usize) -> bool {
        self.fleets[at].links.contains_key(&self.names[of]) || self.via(at, of).is_some()
    }
}

/// With the two bytes of a frame's length, and the one of a control message's kind.
fn frame_len(sighting: &Sighting) -> usize {
    3 + postcard::to_stdvec(sighting).unwrap().len()
}

#[test]
fn news_crosses_a_chain_and_a_loss_follows_it_at_once() {
    let mut group = Group::chain(4, &[]);
    assert_eq!((group.via(0, 3), group.via(3, 0)), (Some(1), Some(2)));
    group.health[3].disk_failing = true;
    group.run(4);
    assert!(group.news(0, 3).health.unwrap().disk_failing);

    group.cut(2, 3, GONE);
    group.run(3);
    assert_eq!((group.via(0, 3), group.via(3, 0)), (None, None));
    assert_eq!(group.news(0, 3).silent_for, Some(3 * FLEET_TICK));
    assert_eq!(group.via(0, 2), Some(1));
}

#[test]
fn a_device_behind_a_lost_one_stops_being_current() {
    let mut group = Group::chain(4, &[]);
    group.cut(1, 2, GONE);
    assert_eq!(group.via(1, 3), None);
    assert!(!group.fleets[1].is_overdue(&group.names[3], group.now));
    group.run(31);
    assert_eq!(group.via(0, 3), None);
    assert!(group.fleets[1].is_overdue(&group.names[3], group.now));
}

#[test]
fn a_device_that_one_neighbour_has_lost_shows_that_it_still_runs() {
    let mut group = Group::chain(3, &[]);
    group.link(0, 2);
    group.run(3);
    group.cut(0, 2, GONE);
    assert_eq!(group.via(0, 2), None);
    group.run(5);
    assert_eq!(group.via(0, 2), Some(1));
}

#[test]
fn a_restarted_device_is_believed_whatever_its_clock_and_learns_who_was_last_heard_when() {
    let mut group = Group::chain(4, &[]);
    group.cut(0, 1, GONE);
    group.run(100);
    group.cut(2, 3, GONE);
    group.fleets[3] = Fleet::new(group.names[3].clone(), false, 0);
    group.link(2, 3);
    group.run(6);
    assert_eq!(group.via(1, 3), Some(2));
    assert_eq!(group.news(3, 0).silent_for, Some(106 * FLEET_TICK));
}

#[test]
fn a_member_speaks_for_its_guest_which_speaks_for_nobody_and_hears_of_no_other() {
    let mut group = Group::chain(4, &[0, 3]);
    group.health[3].hook_failing = true;
    group.health[3].version = format!("\x1b[2J{}", "9".repeat(1000));
    group.run(4);
    let health = group.news(1, 3).health.unwrap();
    assert!(health.hook_failing && group.via(1, 3) == Some(2));
    assert_eq!(health.version, format!("2J{}", "9".repeat(30)));
    assert_eq!(group.news(0, 3), News::default());

    let lie = Sighting {
        serial: u64::MAX,
        lost: true,
        ..group.fleets[1].records[&group.names[1]].sighting.clone()
    };
    group.fleets[2].handle_sighting(&group.names[3], lie, group.now);
    assert!(!group.fleets[2].records[&group.names[1]].sighting.lost);
}

#[test]
fn each_half_of_thirty_reaches_its_own_half_and_then_all_again() {
    let (mut group, mut rng) = (Group::new(30, &[]), fastrand::Rng::with_seed(1));
    let pairs = (0..30).flat_map(|a| (0..a).map(move |b| (a, b)));
    let links: Vec<_> = pairs
        .filter(|(a, b)| rng.u8(0..3) == 0 || a - b == 1)
        .collect();
    links.iter().for_each(|&(a, b)| group.link(a, b));
    let assert_reach = |group: &Group, together: fn(usize, usize) -> bool| {
        for (a, b) in (0..30).flat_map(|a| (0..30).map(move |b| (a, b))) {
            assert!(a == b || group.reaches(a, b) == together(a, b), "{a} {b}");
        }
    };
    group.run(20);
    assert_reach(&group, |_, _| true);

    let across: Vec<_> = links.iter().filter(|(a, b)| a / 15 != b / 15).collect();
    across.iter().for_each(|&&(a, b)| group.cut(a, b, GONE));
    // A sighting that was on its way outranks the news of the loss, and has to grow old.
    group.run(41);
    assert_reach(&group, |a, b| a / 15 == b / 15);
    group.link(across[0].0, across[0].1);
    group.run(12);
    assert_reach(&group, |_, _| true);
}

#[test]
fn a_swap_of_neighbours_costs_two_sightings() {
    let mut group = Group::chain(3, &[]);
    group.bytes = 0;
    group.link(0, 2);
    group.run(1);
    group.cut(0, 2, Parting::Swapped);
    group.run(1);
    let own = &group.fleets[0].records[&group.names[0]].sighting;
    assert_eq!(group.bytes, 2 * frame_len(own));
    assert_eq!(group.via(0, 2), Some(1));
}

#[test]
fn a_link_in_a_group_of_a_thousand_carries_under_a_hundred_bytes_a_second() {
    const SECONDS: usize = 1000;
    let mut group = Group::chain(2, &[]);
    let mut others = Group::new(1000, &[]);
    let template = group.fleets[0].records[&group.names[0]].sighting.clone();
    // All the others choose their period as this one does, so one stands in for them.
    for name in others.names.drain(2..) {
        let sighting = Sighting {
            name,
            period_seconds: u16::MAX,
            ..template.clone()
        };
        group.fleets[0].handle_sighting(&group.names[1], sighting, group.now);
    }
    group.run(10);
    let serial = |group: &Group| group.fleets[0].records[&group.names[0]].sighting.serial;
    let before = serial(&group);
    group.run(SECONDS);
    let made = usize::try_from(serial(&group) - before).unwrap();
    let rate = 1000 * made * frame_len(&template) / SECONDS;
    assert!((1..100).contains(&rate), "{rate} bytes a second");
}
