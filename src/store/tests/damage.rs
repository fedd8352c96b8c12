//! A damaged store gives all of its state or a refusal, and is left as it is.

use fastrand::Rng;

use super::{
    super::{header, inspect, tables},
    *,
};
use crate::crdt::Fingerprint;

const PAGE: usize = 4096;
/// The bytes at the start of a redb file, not all of which it has a checksum for.
const DATABASE_HEADER: std::ops::Range<usize> = PAGE..PAGE + 320;

struct Specimen {
    bytes: Vec<u8>,
    state: Fingerprint,
}

/// One store as a kill leaves it, and as a clean stop does.
fn specimens() -> [Specimen; 2] {
    let (mut author, disk) = (Author::new(), new_disk());
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&author.add(0..280).commit()).unwrap();
    store.commit(&author.remove(60..140).commit()).unwrap();
    store.commit(&author.add(280..281).commit()).unwrap();
    let specimen = || Specimen {
        bytes: disk.state().bytes.clone(),
        state: author.replica.fingerprint(),
    };
    let killed = specimen();
    drop(store);
    [killed, specimen()]
}

impl Specimen {
    fn is_refused_after(&self, what: &str, damage: impl FnOnce(&mut Vec<u8>)) -> bool {
        let mut bytes = self.bytes.clone();
        damage(&mut bytes);
        let disk = TestDisk::holding(bytes.clone());
        let opened = open(&disk).map(|(_, replica)| replica.fingerprint());
        assert!(disk.state().bytes == bytes, "{what}: the file was changed");
        match opened {
            Ok(state) => assert_eq!(state, self.state, "{what}: another state was loaded"),
            Err(ref error) => assert!(matches!(error, Error::Damaged { .. }), "{what}: {error}"),
        }
        opened.is_err()
    }

    fn sweep(&self, flips: impl Iterator<Item = (usize, u8)>) {
        let refused: Vec<_> = flips
            .map(|(at, bits)| {
                self.is_refused_after(&format!("{bits:#x} at {at}"), |bytes| bytes[at] ^= bits)
            })
            .collect();
        let count = refused.iter().filter(|&&refused| refused).count();
        println!("{count} of {} flips were refused", refused.len());
        assert!(count > 0);
    }
}

#[test]
fn a_flipped_bit_in_the_headers_is_refused_or_harmless() {
    for specimen in specimens() {
        let unsummed = (PAGE..PAGE + 32).flat_map(|at| (0..8).map(move |bit| (at, 1 << bit)));
        let flags = (1..=u8::MAX).map(|bits| (PAGE + 9, bits));
        let summed = (0..36).chain(512..528).chain(DATABASE_HEADER);
        let summed = summed.map(|at| (at, 1 << (at % 8)));
        specimen.sweep(unsummed.chain(flags).chain(summed));
    }
}

#[test]
fn a_flipped_byte_in_any_page_is_refused_or_harmless() {
    let mut rng = Rng::with_seed(3);
    for specimen in specimens() {
        // A page starts with the counts and offsets that its reader trusts.
        let in_use = |at: &usize| specimen.bytes[at - at % PAGE] != 0;
        let places = (0..specimen.bytes.len()).filter(|at| at % PAGE < 24 || at % 97 == 0);
        specimen.sweep(places.filter(in_use).map(|at| (at, rng.u8(1..))));
    }
}

#[test]
fn a_lost_or_misplaced_page_is_refused_or_harmless() {
    for specimen in specimens() {
        let pages = || (0..specimen.bytes.len()).step_by(PAGE);
        let mut refused = 0;
        for at in pages() {
            let what = format!("the page at {at}");
            let zero = |bytes: &mut Vec<u8>| bytes[at..at + PAGE].fill(0);
            refused += usize::from(specimen.is_refused_after(&what, zero));
            for from in pages().step_by(3) {
                specimen.is_refused_after(&what, |bytes| bytes.copy_within(from..from + PAGE, at));
            }
        }
        let tried = pages().count() * (1 + pages().step_by(3).count());
        println!("{tried} pages lost or misplaced");
        assert!(refused > 3);
    }
}

#[test]
fn a_store_that_is_cut_short_is_refused_unless_only_free_space_is_gone() {
    for specimen in specimens() {
        let last_member = member(280).into_bytes();
        let mut windows = specimen.bytes.windows(last_member.len());
        let needed = windows.position(|bytes| bytes == last_member).unwrap();
        let lens = (0..specimen.bytes.len()).step_by(PAGE / 2);
        let lens: Vec<_> = lens.chain([1, 35, 36, PAGE + 1, PAGE + 320]).collect();
        for &len in &lens {
            let refused = specimen.is_refused_after(&format!("{len} bytes"), |b| b.truncate(len));
            assert!(refused || len > needed);
        }
        println!("{} cuts", lens.len());
    }
}

#[test]
fn garbage_is_refused() {
    let [_, specimen] = specimens();
    let mut rng = Rng::with_seed(4);
    for from in [0, PAGE, PAGE + 9, PAGE + 64, 2 * PAGE] {
        assert!(specimen.is_refused_after("noise", |bytes| rng.fill(&mut bytes[from..])));
        assert!(specimen.is_refused_after("zeros", |bytes| bytes[from..].fill(0)));
    }
}

#[test]
fn damage_to_the_last_commit_before_a_kill_is_not_rolled_back_in_silence() {
    let [killed, _] = specimens();
    assert!(killed.is_refused_after("the last add", |bytes| spoil(bytes, &member(280))));
}

/// Alters every copy of `text`.
fn spoil(bytes: &mut [u8], text: &str) {
    for at in 0..bytes.len() - text.len() {
        if bytes[at..].starts_with(text.as_bytes()) {
            bytes[at] ^= 1;
        }
    }
}

/// A store that reads every page from the disk, as one that is much larger than its cache does.
fn running_without_cache(disk: &TestDisk) -> Store {
    let (mut store, _) = open(disk).unwrap();
    let body = inspect(&store.disk, GROUP).unwrap().body;
    let mut builder = redb::Database::builder();
    store.database = Some(builder.set_cache_size(0).create_with_backend(body).unwrap());
    store
}

#[test]
fn damage_under_a_running_store_never_panics_or_loads_another_state() {
    let ([_, specimen], mut rng) = (specimens(), Rng::with_seed(5));
    let mut author = Author::new();
    (_, author.replica) = open(&TestDisk::holding(specimen.bytes.clone())).unwrap();
    let commit = author.remove(0..1).remove(200..281).commit();
    let places = (2 * PAGE..specimen.bytes.len()).filter(|at| at % PAGE < 16 || at % 509 == 0);
    let (mut tried, mut refused) = (0, 0);
    for at in places {
        let disk = TestDisk::holding(specimen.bytes.clone());
        let mut store = running_without_cache(&disk);
        disk.state().bytes[at] ^= rng.u8(1..);
        let result = store.commit(&commit);
        if let Err(error) = &result {
            assert!(
                error.to_string().contains("changed while in use"),
                "{error}"
            );
        }
        drop(store);
        tried += 1;
        match open(&disk.after_kill()).map(|(_, replica)| replica.fingerprint()) {
            Ok(state) if state == author.replica.fingerprint() => {}
            Ok(state) => assert!(state == specimen.state && result.is_err(), "{at}"),
            Err(_) => refused += 1,
        }
    }
    println!("{refused} of {tried} were refused at the next start");
    assert!(refused > 0);
}

#[test]
fn a_sound_database_that_lacks_a_page_of_entries_is_refused() {
    let disk = new_disk();
    let (mut store, _) = open(&disk).unwrap();
    store.commit(&Author::new().add(0..200).commit()).unwrap();
    let transaction = store.database.as_ref().unwrap().begin_write().unwrap();
    let mut pages = transaction.open_table(tables::PAGES).unwrap();
    pages.pop_first().unwrap();
    drop(pages);
    transaction.commit().unwrap();
    drop(store);

    let error = open(&disk).err().expect("the damage is found");
    assert!(error.to_string().contains("missing or altered"), "{error}");
}

#[test]
fn damage_between_opening_and_the_first_commit_is_not_built_on() {
    let [_, specimen] = specimens();
    let disk = TestDisk::holding(specimen.bytes.clone());
    let (mut store, _) = open(&disk).unwrap();
    spoil(&mut disk.state().bytes, &member(7));
    let error = store.commit(&Author::new().add(0..1).commit()).unwrap_err();
    assert!(
        error.to_string().contains("changed while in use"),
        "{error}"
    );
    assert!(matches!(
        open(&disk.after_kill()),
        Err(Error::Damaged { .. })
    ));
}

#[test]
fn a_store_that_is_replaced_between_opening_and_the_first_commit_is_not_written() {
    let [_, specimen] = specimens();
    let older = new_disk().state().bytes.clone();
    for bytes in [older, Vec::new()] {
        let disk = TestDisk::holding(specimen.bytes.clone());
        let (mut store, _) = open(&disk).unwrap();
        disk.state().bytes = bytes.clone();
        let result = store.commit(&Author::new().add(0..1).commit());
        assert!(matches!(result, Err(Error::Damaged { .. })), "{result:?}");
        assert!(disk.state().bytes == bytes);
    }
}

#[test]
fn a_newer_store_is_named_as_such_whatever_follows_its_version() {
    let identity = header::identity(5, GROUP.group);
    for rest in [0, 100_000] {
        let bytes = [identity.clone(), vec![0xab; rest]].concat();
        let disk = TestDisk::holding(bytes.clone());
        let error = open(&disk).err().unwrap();
        assert_eq!(
            error.to_string(),
            "data/store has format version 5, and this release reads versions up to 4; upgrade dotset"
        );
        assert!(disk.state().bytes == bytes);
    }
}
