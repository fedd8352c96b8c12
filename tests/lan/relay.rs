//! Who carries a write to whom, and how many times.

use std::{collections::BTreeSet, iter, time::Instant};

use crate::{
    machine::{Machine, group, start_all, until, until_all_have, until_meshed},
    network::{Addressing, Lan},
};

const MAX_COPIES: f64 = 1.3;
const MAX_CONNECTIONS: usize = 16;

/// Members so long that they, and not their framing, are what a link carries.
fn long_members(count: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    let member = || {
        iter::repeat_with(|| rng.alphanumeric())
            .take(1000)
            .collect()
    };
    iter::repeat_with(member).take(count).collect()
}

fn bytes_received(machine: &Machine) -> u64 {
    machine.status()["bytes_received"].as_u64().unwrap()
}

/// Every byte of every sync message counts, so this errs on the high side.
#[track_caller]
fn assert_about_one_copy(what: &str, received: u64, members: &[String]) {
    let copies = received as f64 / members.concat().len() as f64;
    println!("{what}: {copies:.3} copies");
    assert!(
        (1.0..=MAX_COPIES).contains(&copies),
        "{what}: {copies} copies"
    );
}

/// Lets all that is under way arrive, duplicates included.
fn settle(machines: &[Machine]) {
    let others = (machines.len() - 1).to_string();
    for machine in machines {
        machine.ok(&["wait", "--peers", &others]);
    }
}

#[test]
#[ignore = "needs root"]
fn an_add_and_a_remove_cross_a_chain_of_five() {
    let lan = Lan::new(Addressing::DualStack);
    let mut chain = group(&lan, ["a", "b", "c", "d", "e"]);
    let links: Vec<_> = chain
        .windows(2)
        .map(|pair| (&pair[0].host, &pair[1].host))
        .collect();
    lan.allow_only(&links);
    start_all(&mut chain, &[]);
    let [a, .., e] = &chain;
    let is_end = |machine: &Machine| machine.name == a.name || machine.name == e.name;
    until("the chain is whole", &chain, |machine| {
        machine.neighbours().len() == if is_end(machine) { 1 } else { 2 }
    });

    a.add("x");
    println!(
        "an add crosses four links: {:.2?}",
        until("e has it", [e], |e| e.has("x"))
    );
    a.ok(&["remove", "set", "x"]);
    println!(
        "a remove crosses four links: {:.2?}",
        until("e lost it", [e], |e| !e.has("x"))
    );
    assert_eq!(a.neighbours(), ["b"]);
    assert_eq!(e.neighbours(), ["d"]);
}

#[test]
#[ignore = "needs root"]
fn a_write_reaches_each_peer_of_a_mesh_about_once() {
    let lan = Lan::new(Addressing::DualStack);
    let mut mesh = group(&lan, ["a", "b", "c", "d", "e"]);
    start_all(&mut mesh, &[]);
    until_meshed(&mesh);
    settle(&mesh);

    let (writer, readers) = mesh.split_first().unwrap();
    let before: Vec<_> = readers.iter().map(bytes_received).collect();
    let members = long_members(100);
    members.iter().for_each(|member| writer.add(member));
    settle(&mesh);
    for (reader, before) in readers.iter().zip(before) {
        let what = format!("100 writes, at {}", reader.name);
        assert_about_one_copy(&what, bytes_received(reader) - before, &members);
    }
}

#[test]
#[ignore = "needs root"]
fn a_newcomer_to_a_mesh_downloads_about_one_copy() {
    let lan = Lan::new(Addressing::DualStack);
    let mut all = group(&lan, ["a", "b", "c", "d", "e", "newcomer"]);
    let (newcomer, mesh) = all.split_last_mut().unwrap();
    let members = long_members(10_000);
    let file = mesh[0].device.file("members", members.join("\n"));
    mesh[0].ok(&["add", "set", "--from", &file]);
    start_all(mesh, &[]);
    settle(mesh);

    newcomer.start(&[]);
    settle(&all);
    assert_about_one_copy("a newcomer to 10 MB", bytes_received(&all[5]), &members);
}

#[test]
#[ignore = "needs root"]
fn thirty_two_peers_converge_with_few_connections_each() {
    let lan = Lan::new(Addressing::DualStack);
    let names: [String; 32] = std::array::from_fn(|n| format!("peer{n}"));
    let mut all = group(&lan, names.each_ref().map(String::as_str));
    start_all(&mut all, &[]);
    let ready = Instant::now();
    let writes = all
        .each_ref()
        .map(|machine| machine.device.spawn(&["add", "set", &machine.name]));
    for write in writes {
        write.finish().ok();
    }

    let mut most = 0;
    until("all have every write", &all, |machine| {
        most = most.max(machine.neighbours().len());
        machine.members().len() == names.len()
    });
    println!("32 peers wrote and converged: {:.2?}", ready.elapsed());
    let digests: BTreeSet<_> = all
        .iter()
        .map(|machine| machine.status()["digest"].to_string())
        .collect();
    assert_eq!(digests.len(), 1);

    all[31].ok(&["clear", "set"]);
    println!(
        "a remove reaches all 32: {:.2?}",
        until_all_have(&all, &[""; 0])
    );
    let counts: Vec<_> = all
        .iter()
        .map(|machine| machine.neighbours().len())
        .collect();
    most = counts.iter().copied().fold(most, usize::max);
    println!("connections: {counts:?}, and never more than {most}");
    assert!(most <= MAX_CONNECTIONS);
}
