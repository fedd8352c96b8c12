//! `faults` around a protocol of your own: does a payment that is retried get booked once?

use std::{collections::BTreeSet, error::Error, time::Duration};

use dotset::faults::{FaultSpec, Faults, Traffic};

#[derive(Clone)]
struct Pay {
    id: u32,
}

#[derive(Clone)]
struct Paid {
    id: u32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let spec: FaultSpec = "drop=0.3,duplicate=0.2,delay=0ms..200ms".parse()?;
    let (shop, bank) = ("shop".parse()?, "bank".parse()?);
    // One for each sender. The same seeds give the same run.
    let (mut from_shop, mut from_bank) = (Faults::new(spec.clone(), 1), Faults::new(spec, 2));

    let mut unpaid: BTreeSet<u32> = (0..100).collect();
    let (mut booked, mut requests) = (BTreeSet::new(), 0);
    let mut now = Duration::ZERO;
    while !unpaid.is_empty() {
        for &id in &unpaid {
            from_shop.send(&bank, Pay { id }, Traffic::push(4), now);
        }
        now += Duration::from_millis(250);
        while let Some(Pay { id }) = from_shop.poll(&bank, now) {
            requests += 1;
            booked.insert(id);
            from_bank.send(&shop, Paid { id }, Traffic::push(4), now);
        }
        now += Duration::from_millis(250);
        while let Some(Paid { id }) = from_bank.poll(&shop, now) {
            unpaid.remove(&id);
        }
    }

    assert_eq!(booked.len(), 100);
    assert!(
        requests > 100,
        "without ids, the bank would have booked too many"
    );
    println!("100 payments booked from {requests} requests, in {now:?} of virtual time");
    Ok(())
}
