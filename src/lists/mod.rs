//! Reading published lists.
//!
//! Nothing here opens a file or prints. Reading takes any reader, and gives members, notes for
//! the user and errors.

mod collector;
mod error;
mod json;
mod lines;
mod members;
mod mistakes;
mod options;
mod pairs;
mod quote;
mod spelling;
mod table;
mod text;

pub use self::{
    error::{ReadError, excerpt},
    members::{check_members, read_members},
    options::{Field, ListFormat, ListOptions},
    pairs::read_pairs,
    quote::{Line, is_hazard, is_padding, push_row},
    spelling::{Spelling, domain, range, range_text},
    text::{MAX_LINE_LEN, check_length, check_pair, for_each_line},
};
