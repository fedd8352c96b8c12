use super::{
    addresses::{KEPT_FOR, MAX_ADDRESSES},
    *,
};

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
    /// Where each device's neighbours see it.
    addresses: Vec<Option<IpAddr>>,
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
            version: "0.3.0-dev".into(),
            ..Health::default()
        };
        Self {
            fleets: (0..size).map(fleet).collect(),
            health: vec![health; size],
            names,
            now: Duration::ZERO,
            bytes: 0,
            addresses: vec![None; size],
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
            let own = OwnNews {
                // Every job succeeds in every second.
                success_ages_seconds: vec![Some(0); self.health[here].jobs.len()],
                health: self.health[here].clone(),
            };
            self.fleets[here].prune(|_| true, |_| true, self.now);
            self.fleets[here].handle_tick(own, self.now);
            for to in self.fleets[here].links.keys().cloned().collect::<Vec<_>>() {
                let there = self.names.binary_search(&to).unwrap();
                if let Some(address) = self.addresses[there] {
                    self.fleets[here].handle_link_address(&to, address, self.now);
                }
                for message in self.fleets[here].take_due(&to, self.now) {
                    self.bytes += frame_len(&message);
                    self.tell(here, there, message);
                }
            }
        }
    }

    fn tell(&mut self, from: usize, to: usize, message: FleetMessage) {
        self.fleets[to].handle_message(&self.names[from], message, self.now);
    }

    fn sighting(&self, at: usize, of: usize, form: Form) -> Sighting {
        let name = &self.names[of];
        self.fleets[at].records[name].to_sighting(name.clone(), form, self.now)
    }

    fn restart(&mut self, number: usize) {
        let old = &self.fleets[number];
        let mut fleet = Fleet::new(old.own_name.clone(), old.is_guest, 0);
        fleet.recall(old.memory(self.now), self.now);
        self.fleets[number] = fleet;
    }

    fn spared(&self, at: usize) -> Vec<IpAddr> {
        self.fleets[at]
            .member_addresses()
            .map(|(_, address)| address)
            .collect()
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
fn frame_len(message: &FleetMessage) -> usize {
    3 + postcard::to_stdvec(message).unwrap().len()
}

fn job(name: impl Into<String>) -> JobHealth {
    JobHealth {
        description: JobDescription::new(name, ["bans", "drop"]),
        state: JobState::Current,
        needs_attention: false,
        failure: None,
    }
}

fn address(number: u8) -> IpAddr {
    [192, 0, 2, number].into()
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
    group.health[3].jobs.push(job("loader"));
    group.health[1].jobs.push(job("secret"));
    group.health[3].version = format!("\x1b[2J{}", "9".repeat(1000));
    group.run(4);
    let health = group.news(1, 3).health.unwrap();
    assert!(health.jobs == [job("loader")] && group.via(1, 3) == Some(2));
    assert_eq!(health.version, format!("2J{}", "9".repeat(30)));
    assert_eq!(group.news(0, 3), News::default());
    assert_eq!(group.news(0, 1).health.unwrap().jobs, []);

    let lie = Sighting {
        serial: u64::MAX,
        lost: true,
        ..group.sighting(1, 1, Form::Whole)
    };
    group.tell(3, 2, FleetMessage::Sighting(lie));
    assert!(!group.fleets[2].records[&group.names[1]].lost);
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
    let own = &FleetMessage::Sighting(group.sighting(0, 0, Form::Whole));
    assert_eq!(group.bytes, 2 * frame_len(own));
    assert_eq!(group.via(0, 2), Some(1));
}

#[test]
fn a_link_in_a_group_of_a_thousand_carries_under_a_hundred_bytes_a_second() {
    const SECONDS: usize = 1000;
    let mut group = Group::chain(2, &[]);
    let mut others = Group::new(1000, &[]);
    let template = group.sighting(0, 0, Form::Whole);
    // All the others choose their period as this one does, so one stands in for them.
    for name in others.names.drain(2..) {
        let sighting = Sighting {
            name,
            period_seconds: u16::MAX,
            ..template.clone()
        };
        group.tell(1, 0, FleetMessage::Sighting(sighting));
    }
    group.run(10);
    let serial = |group: &Group| group.fleets[0].records[&group.names[0]].serial;
    let before = serial(&group);
    group.run(SECONDS);
    let made = usize::try_from(serial(&group) - before).unwrap();
    let usual = FleetMessage::Sighting(group.sighting(0, 0, Form::Hash));
    let rate = 1000 * made * frame_len(&usual) / SECONDS;
    assert!((1..100).contains(&rate), "{rate} bytes a second");
}

#[test]
fn jobs_that_keep_succeeding_cost_two_bytes_each_in_a_sighting() {
    let bytes_with = |jobs: usize| {
        let mut group = Group::chain(30, &[]);
        for health in &mut group.health {
            health.jobs = (0..jobs).map(|it| job(format!("/etc/list-{it}"))).collect();
        }
        group.run(100);
        group.bytes = 0;
        group.run(150);
        assert_eq!(group.news(0, 29).health.unwrap().jobs.len(), jobs);
        group.bytes
    };
    let sightings = 30 * 29 * 10;
    assert_eq!(bytes_with(4) - bytes_with(0), sightings * 4 * 2);
}

#[test]
fn a_health_that_was_missed_is_asked_for() {
    let mut group = Group::chain(3, &[]);
    group.cut(0, 1, Parting::Swapped);
    group.health[2].jobs.push(job("loader"));
    group.run(3);
    group.link(0, 1);
    group.fleets[1]
        .links
        .get_mut(&group.names[0])
        .unwrap()
        .introduced = true;
    group.run(2);
    assert_eq!(group.news(0, 2).health.unwrap().jobs, []);
    group.run(12);
    assert_eq!(group.news(0, 2).health.unwrap().jobs, [job("loader")]);
}

#[test]
fn a_guests_jobs_are_cut_to_what_is_plain_and_fits_a_frame() {
    let mut group = Group::chain(3, &[2]);
    let mut jobs = vec![job("\x1b[2J"), job("twice"), job("twice")];
    jobs.extend((0..500).map(|number| JobHealth {
        failure: Some("\n".repeat(1000)),
        ..job(format!("{number:500}"))
    }));
    let health = SentHealth::Whole(Health {
        jobs,
        ..Health::default()
    });
    let flood = Sighting {
        health,
        ..group.sighting(2, 2, Form::Hash)
    };
    group.tell(2, 1, FleetMessage::Sighting(flood));
    group.now += FLEET_TICK;
    group.fleets[1].handle_tick(OwnNews::default(), group.now);

    let jobs = &group.news(1, 2).health.unwrap().jobs;
    assert_eq!((&jobs[0], jobs.len()), (&job("twice"), MAX_JOBS - 2));
    assert_eq!(jobs[1].failure, Some(" ".repeat(400)));
    let passed_on = FleetMessage::Sighting(group.sighting(1, 2, Form::Whole));
    assert!((50_000..usize::from(u16::MAX)).contains(&frame_len(&passed_on)));
}

#[test]
fn a_restarted_member_remembers_an_absent_guests_jobs_and_tells_a_newcomer() {
    let mut group = Group::new(3, &[2]);
    group.health[2].jobs.push(job("loader"));
    group.link(1, 2);
    group.run(3);
    let revision = group.fleets[1].memory_revision();
    group.health[2].jobs[0].state = JobState::Failing;
    group.run(60);
    assert_eq!(group.fleets[1].memory_revision(), revision);

    group.cut(1, 2, GONE);
    group.restart(1);
    group.link(0, 1);
    group.run(3);
    let news = group.news(0, 2);
    assert_eq!((news.is_current, news.silent_for), (false, None));
    assert_eq!(news.health.unwrap().jobs[0].state, JobState::Stopped);

    group.health[2].jobs.clear();
    group.link(1, 2);
    group.run(4);
    let news = group.news(0, 2);
    assert!(news.is_current && news.health.unwrap().jobs.is_empty());
}

#[test]
fn what_a_guest_said_just_before_it_left_is_kept() {
    let mut group = Group::chain(2, &[1]);
    group.health[1].jobs.push(job("loader"));
    group.run(1);
    group.cut(0, 1, GONE);
    let news = group.news(0, 1);
    assert!(!news.is_current && news.health.unwrap().jobs == [job("loader")]);
}

#[test]
fn members_addresses_reach_guests_and_no_guests_address_or_word_counts() {
    let mut group = Group::chain(4, &[0]);
    group.addresses = [10, 11, 12, 13].map(|it| Some(address(it))).into();
    let lie = MemberAddress {
        name: group.names[3].clone(),
        address: address(66),
        age_seconds: 0,
    };
    group.tell(0, 1, FleetMessage::Address(lie));
    group.run(4);
    for at in 0..4 {
        assert_eq!(group.spared(at), [11, 12, 13].map(address), "{at}");
    }

    let revoked = group.names[3].clone();
    group.fleets[0].prune(|_| true, |name| *name != revoked, group.now);
    assert_eq!(group.spared(0), [11, 12].map(address));
}

#[test]
fn an_address_lasts_a_day_from_its_last_link_and_is_seldom_saved() {
    let mut group = Group::chain(3, &[]);
    let run_hours = |group: &mut Group, hours| {
        for _ in 0..60 * hours {
            group.now += Duration::from_secs(57);
            group.run(3);
        }
    };
    group.addresses[2] = Some(address(1));
    run_hours(&mut group, 48);
    assert!((20..=100).contains(&group.fleets[0].memory_revision()));

    group.addresses[2] = Some(address(2));
    run_hours(&mut group, 12);
    group.restart(0);
    group.link(0, 1);
    run_hours(&mut group, 12);
    assert_eq!(group.spared(0), [1, 2].map(address));
    run_hours(&mut group, KEPT_FOR.as_secs() / 3600 - 23);
    assert_eq!(group.spared(0), [address(2)]);
}

#[test]
fn a_member_that_keeps_moving_has_a_bounded_number_of_addresses_and_its_latest_among_them() {
    let mut group = Group::chain(2, &[]);
    for number in 0..100 {
        group.addresses[1] = Some(address(number));
        group.now += Duration::from_mins(2);
        group.run(1);
    }
    let latest: Vec<_> = (100 - MAX_ADDRESSES as u8..100).map(address).collect();
    assert_eq!(group.spared(0), latest);
}
