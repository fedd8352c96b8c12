//! Changes come batch by batch, and say where they came from.

use super::*;
use crate::sync::Origin;

/// The origin and size of each event since the last call.
fn heard(bench: &mut Bench, at: usize) -> Vec<(Origin, usize)> {
    let events = std::iter::from_fn(|| bench.engines[at].poll_event());
    let changes = events.filter_map(|event| match event {
        Event::Changed(changes) => Some((changes.origin, changes.members.len())),
        _ => None,
    });
    changes.collect()
}

fn chain() -> Bench {
    let mut bench = Bench::new(3);
    bench.connect(B, C);
    bench.connect(A, B);
    bench.run(Duration::from_secs(1), |_| true);
    bench
}

#[test]
fn a_push_keeps_its_origin_along_a_chain_and_repair_names_only_the_neighbour() {
    let mut bench = chain();
    bench.write(A, &adds(0..3));
    bench.converge(3, |_| true);
    assert_eq!(heard(&mut bench, A), [(Origin::Local, 3)]);
    for at in [B, C] {
        assert_eq!(heard(&mut bench, at), [(Origin::Device(name(A)), 3)]);
    }
    bench.write(A, &removes(0..2));
    bench.converge(1, |sent| !sent.message.is_push());
    assert_eq!(heard(&mut bench, C), [(Origin::Via(name(B)), 2)]);
}

#[test]
fn a_batch_of_many_removes_that_fits_a_frame_arrives_whole() {
    let mut bench = Bench::pair();
    bench.write(A, &adds(0..400));
    bench.converge(400, |_| true);
    heard(&mut bench, B);
    bench.write(A, &[removes((0..400).step_by(2)), adds(400..410)].concat());
    bench.converge(210, |_| true);
    assert_eq!(heard(&mut bench, B), [(Origin::Device(name(A)), 210)]);
}
