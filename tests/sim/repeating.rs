//! The same seed gives the same trace in two processes.

use std::{env, process::Command, time::Duration};

use dotset::{Grant, Right, sim::Simulation};
use tokio::time::{Instant, sleep};

use crate::todo_example::trial;

/// All that each device hears and when, with its digest, which covers every byte that it holds.
fn story(seed: u64) -> Vec<String> {
    let grant = Grant::default().with(Right::Write, "s").unwrap();
    let simulation = Simulation::new(3).guest(grant).seed(seed);
    simulation.run(async |group| {
        let (began, (teller, mut told)) = (Instant::now(), tokio::sync::mpsc::unbounded_channel());
        for peer in (0..4).map(|peer| group.peer(peer)) {
            let (teller, mut feed) = (teller.clone(), peer.changes());
            tokio::spawn(async move {
                while let Some(item) = feed.next().await {
                    let who = (peer.group(), peer.name(), peer.digest(), peer.now());
                    teller
                        .send(format!("{:?} {who:?} {item:?}", began.elapsed()))
                        .ok();
                }
            });
        }
        group.set_faults("drop=0.3,duplicate=0.2,delay=0ms..200ms");
        for round in 0..24 {
            let (peer, member) = (group.peer(round % 4), round.to_string());
            let set = peer.strings("s").unwrap();
            let batch = peer.batch().add_for(&set, &member, Duration::from_secs(1));
            batch.note("why").commit().await.unwrap();
            match round {
                6 => drop(set.replace(["x", "y"]).await.unwrap()),
                13 => drop(group.restart(1)),
                _ => sleep(Duration::from_millis(70)).await,
            }
        }
        group.converge().await;
        let heard = std::iter::from_fn(|| told.try_recv().ok());
        heard.chain([format!("{:?}", group.stats())]).collect()
    })
}

fn print_traces() {
    story(7).iter().for_each(|line| println!("trace {line}"));
    for seed in 0..3 {
        let trial = trial::<true>().ops(40).seeds(seed..seed + 1);
        let trial = trial.always(|read, history| {
            let times = history.calls().iter().map(|call| call.acknowledged_at);
            println!("trace {read:?} {:?}", Vec::from_iter(times));
        });
        let report = trial.run();
        println!("trace {:?} {:?}", report.violation(), report.stats());
        println!("trace {:?}", report.html());
    }
}

#[test]
fn two_processes_give_the_same_traces() {
    const IS_CHILD: &str = "DOTSET_TEST_PRINTS_TRACES";
    if env::var_os(IS_CHILD).is_some() {
        return print_traces();
    }
    let traces = || {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--nocapture", "repeating::two_processes"]);
        let output = command.env(IS_CHILD, "1").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let lines = text.lines().filter(|line| line.starts_with("trace "));
        lines.map(String::from).collect::<Vec<_>>()
    };
    let (first, second) = (traces(), traces());
    assert!(first.len() > 500, "only {} lines", first.len());
    assert_eq!(first.iter().zip(&second).find(|(a, b)| a != b), None);
    assert_eq!(first.len(), second.len());
}

#[test]
fn another_seed_gives_another_story() {
    assert_eq!(story(1), story(1));
    assert_ne!(story(1), story(2));
}
