//! Real peers, and apps on them, in the simulator.

mod by_hand;
mod repeating;
mod todo;
#[expect(dead_code, reason = "the example's `main`")]
#[path = "../../examples/test_an_app.rs"]
mod todo_example;
mod trials;
mod undo;
mod undo_model;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// The message with which `work` panics.
fn panic_of(work: impl FnOnce()) -> String {
    let payload = catch_unwind(AssertUnwindSafe(work)).expect_err("it must panic");
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref().copied()).unwrap().into()
}
