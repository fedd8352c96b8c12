//! Random admins act in random partitions. Then all meet, and must agree on who may do what, or
//! find that they follow rival hand-overs.
//!
//! Beside that, the test keeps its own account of revocations. Each must hold for all that follow
//! its maker's authority, unless its maker reports that a hand-over has undone it.

use super::*;

const SEEDS: u64 = 60;
const STEPS: usize = 30;
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

struct Group {
    rng: fastrand::Rng,
    /// Every key that was ever certified, in a roster of its own.
    devices: Vec<Roster>,
    /// Each with its maker's key.
    revoked: Vec<(DeviceKey, DeviceName)>,
    met_rival: bool,
}

fn successors(device: &Roster) -> Vec<AuthorityId> {
    device.identity().lineage().successors()
}

impl Group {
    fn any(&mut self) -> Roster {
        self.devices[self.rng.usize(..self.devices.len())].clone()
    }

    fn act(&mut self) {
        let admins = self.devices.iter().filter(|it| it.identity().is_admin());
        let Some(admin) = self.rng.choice(Vec::from_iter(admins.cloned())) else {
            return;
        };
        let target = name(NAMES[self.rng.usize(..NAMES.len())]);
        let grant = reading(NAMES[self.rng.usize(..NAMES.len())]);
        match self.rng.u8(..12) {
            0..6 => self.invite(&admin, &target, grant),
            6..9 => _ = admin.grant(&target, grant),
            9..11 => {
                if let Ok(_) | Err(Error::RotationDue { .. }) = admin.revoke(&target, false) {
                    self.revoked.push((admin.identity().key().clone(), target));
                }
            }
            _ => self.rotate(&admin),
        }
    }

    fn invite(&mut self, admin: &Roster, target: &DeviceName, grant: Grant) {
        let options = InviteOptions::default().replace(self.rng.u8(..3) == 0);
        let options = match self.rng.u8(..3) {
            0 => options.admin(true),
            1 => options.guest(grant),
            _ => options.member(),
        };
        let options = if self.rng.bool() {
            options.offline()
        } else {
            options
        };
        if let Ok((invite, _)) = admin.invite(target, &options) {
            let device = holding(&invite);
            if ask(&device, admin).is_none() {
                self.devices.push(device);
            }
        }
    }

    fn rotate(&mut self, admin: &Roster) {
        let Ok(plan) = admin.rotate(&RotateOptions::default().dry_run(true)) else {
            return;
        };
        let doubtful = plan
            .devices
            .into_iter()
            .filter(|it| it.fate == Fate::Doubtful);
        let options = doubtful.fold(RotateOptions::default(), |options, device| {
            match device.keys == 1 && self.rng.u8(..4) > 0 {
                true => options.keep(device.name),
                false => options.drop(device.name),
            }
        });
        admin.rotate(&options).unwrap();
    }

    /// Some of the records of `from` reach `to`, shuffled and repeated. Hand-overs keep their order.
    fn send(&mut self, from: &Roster, to: &Roster, share: f32) {
        let guest = to.identity().grant().map(|_| to.name().clone());
        let mut news = from.gossip_since(&mut GossipCursor::new(guest)).signed;
        let mut rulings = news.records.split_off(news.successors.len());
        rulings.retain(|_| self.rng.f32() < share);
        rulings.extend(
            rulings
                .clone()
                .into_iter()
                .filter(|_| self.rng.u8(..4) == 0),
        );
        self.rng.shuffle(&mut rulings);
        news.records.extend(rulings);
        match to.merge_records(&news) {
            Err(Rejected::Rival) => self.met_rival = true,
            outcome => outcome.unwrap(),
        }
    }

    fn restart_one(&mut self) {
        let index = self.rng.usize(..self.devices.len());
        let device = &mut self.devices[index];
        let identity = Identity::from_file(&device.identity().to_file()).unwrap();
        *device = Roster::from_backup(identity, &device.to_file()).unwrap();
    }

    fn heal(&mut self) {
        self.met_rival = false;
        let devices = self.devices.clone();
        for _ in 0..2 {
            for (from, to) in devices
                .iter()
                .flat_map(|a| devices.iter().map(move |b| (a, b)))
            {
                self.send(from, to, 1.0);
            }
        }
    }

    /// What `judge` thinks of each key, apart from whether it is shut out itself.
    fn verdicts(&self, judge: &Roster, keys: &[Presented]) -> Vec<Option<Access>> {
        let register = judge.register();
        let is_told = |key: &&Presented| judge.identity().grant().is_none() || !key.is_guest();
        let verdict = |key| register.judge(key).ok();
        keys.iter()
            .map(|key| Some(key).filter(is_told).and_then(verdict))
            .collect()
    }

    fn check(&self, seed: u64) {
        let keys: Vec<_> = self.devices.iter().map(presented).collect();
        let verdicts = Vec::from_iter(self.devices.iter().map(|it| self.verdicts(it, &keys)));
        for (a, of_a) in self.devices.iter().zip(&verdicts) {
            for (index, (b, of_b)) in self.devices.iter().zip(&verdicts).enumerate() {
                if successors(a) != successors(b) {
                    assert!(
                        self.met_rival,
                        "seed {seed}: two authorities, and no report"
                    );
                    continue;
                }
                let is_guest = |it: &Roster| it.identity().grant().is_some();
                if is_guest(a) == is_guest(b) {
                    assert_eq!(of_a, of_b, "seed {seed}: {} and {}", a.name(), b.name());
                }
                // A device believes of itself what the members do.
                if let Some(access) = of_a[index].as_ref().filter(|_| !is_guest(a)) {
                    let own = b.identity();
                    assert_eq!(access.grant(), own.grant(), "seed {seed}");
                    assert_eq!(*access == Access::Admin, own.is_admin(), "seed {seed}");
                }
            }
            for (maker, revoked) in &self.revoked {
                let maker = self
                    .devices
                    .iter()
                    .find(|it| it.identity().key() == maker)
                    .unwrap();
                let is_let_in = (keys.iter().zip(of_a))
                    .any(|(key, it)| key.key.name == *revoked && it.is_some());
                let is_reported = maker.undone_exclusions().contains(revoked);
                let must_hold = successors(a) == successors(maker) && !is_reported;
                assert!(
                    !(must_hold && is_let_in),
                    "seed {seed}: {revoked} is let in"
                );
            }
        }
    }
}

#[test]
fn all_devices_come_to_agree_on_who_may_do_what_or_report_a_rival() {
    let seeds = std::env::var("DOTSET_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let (mut rivals, mut rotated) = (0, 0);
    for seed in 0..seeds {
        let founder = founded("a");
        let mut group = Group {
            rng: fastrand::Rng::with_seed(seed),
            devices: vec![invited_admin(&founder, "b"), founder],
            revoked: Vec::new(),
            met_rival: false,
        };
        // The share of steps at which two devices meet, from a clean split to a good network.
        let meetings = group.rng.f32();
        for _ in 0..STEPS {
            match group.rng.f32() {
                draw if draw < meetings * 0.7 => {
                    let (from, to, share) = (group.any(), group.any(), group.rng.f32() + 0.3);
                    group.send(&from, &to, share);
                }
                draw if draw > 0.95 => group.restart_one(),
                _ => group.act(),
            }
        }
        group.heal();
        group.check(seed);
        rivals += u64::from(group.met_rival);
        rotated += u64::from(!group.met_rival && !successors(&group.devices[0]).is_empty());
    }
    let plain = seeds - rivals - rotated;
    assert!(
        rivals > 0 && rotated > 0 && plain > 0,
        "{rivals}, {rotated} and {plain}"
    );
}
