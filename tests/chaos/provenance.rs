//! Stamps go with their entries.

use crate::seeds::run;

const SETUP: &str = "dotset-chaos 1\npeers 2\nframe-bytes 100";
const STAMPED: &str = "100ms A note why add s a b c d e f g h i j k l m n o p q r s t u v w x y z";
const REMOVE_ALL: &str = "9s B remove s a b c d e f g h i j k l m n o p q r s t u v w x y z";

#[test]
fn a_stamp_goes_with_its_last_entry() {
    assert_eq!(
        run(&format!("{SETUP}\n{STAMPED}\n{REMOVE_ALL}")).stranded_stamps,
        0
    );
}

/// The stamp is in the last of a push's parts, and half of them are dropped.
#[test]
fn no_stamp_is_stranded_by_an_author_that_dies_while_it_pushes() {
    let stranded = (0..20).map(|seed| {
        let story = format!(
            "{SETUP}\nseed {seed}\n0s faults drop=0.5\n{STAMPED}\n110ms A kill\n{REMOVE_ALL}"
        );
        run(&story).stranded_stamps
    });
    assert_eq!(stranded.sum::<u64>(), 0);
}
