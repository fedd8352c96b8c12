//! A user's checks fail by panicking, hundreds of times while a failure is shrunk.

use std::{cell::Cell, panic, sync::Once};

use crate::chaos::{Invariant, Violation, outcome::Verdict, world::caught};

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
}

/// Runs a user's check.
pub fn checked(check: impl FnOnce()) -> Verdict {
    caught(check).map_err(|message| Violation::new(Invariant::Check, message))
}

/// Prints nothing for the panics that `work` catches. Other threads' panics go to the hook that
/// was there before.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_QUIET.get() {
                earlier(info);
            }
        }));
    });
    let was_quiet = IS_QUIET.replace(true);
    let result = caught(work);
    IS_QUIET.set(was_quiet);
    result.unwrap_or_else(|message| panic!("{message}"))
}
