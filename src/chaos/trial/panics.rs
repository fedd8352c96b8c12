//! A user's checks fail by panicking, hundreds of times while a failure is shrunk.

use std::{cell::Cell, panic, sync::Once};

use crate::chaos::{Invariant, Violation, outcome::Verdict, world::caught};

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
    /// The message of the first panic since it was last taken.
    static UNNOTICED: Cell<Option<String>> = const { Cell::new(None) };
    static LAST_PLACE: Cell<Option<String>> = const { Cell::new(None) };
}

/// The place in the source of this thread's last panic, within a trial.
pub fn place_of_last_panic() -> Option<String> {
    LAST_PLACE.take().filter(|_| IS_QUIET.get())
}

/// Runs a user's check.
pub fn checked(check: impl FnOnce()) -> Verdict {
    caught(check).map_err(|message| Violation::of_panic(Invariant::Check, message))
}

/// The message of a panic on this thread since the last call. A runtime swallows those of its tasks.
#[cfg(feature = "sim")]
pub fn take_unnoticed_panic() -> Option<String> {
    listen();
    UNNOTICED.take()
}

/// Panics go on to the hook that was there before, unless their thread is quiet.
fn listen() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let message = || Some(info.payload_as_str().unwrap_or("no message").into());
            // They are gone if the thread is ending.
            let _ = UNNOTICED.try_with(|first| first.set(first.take().or_else(message)));
            let _ = LAST_PLACE.try_with(|last| last.set(info.location().map(|it| it.to_string())));
            if !IS_QUIET.get() {
                earlier(info);
            }
        }));
    });
}

/// Prints nothing for the panics that `work` catches.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    listen();
    let was_quiet = IS_QUIET.replace(true);
    let result = caught(work);
    IS_QUIET.set(was_quiet);
    result.unwrap_or_else(|message| panic!("{message}"))
}
